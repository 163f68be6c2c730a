/* berth-sim [--rollbacks] [FIRST_SEED [COUNT]] runs that many seeds; with one seed alone, it
 * traces.
 * --rollbacks has the store and the journals go back in time in every seed. */
#include "sim.h"

#include "model/json.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static constexpr int FAULT_PHASE_MS = 120000;
static constexpr int CONVERGE_MS = 400000;
static constexpr int CONVERGE_POLL_MS = 500;

uint64_t sim_draw_below(struct sim *sim, uint64_t bound)
{
    return random_get_below(&sim->random, bound);
}

bool sim_draw_chance(struct sim *sim, unsigned percent)
{
    return sim_draw_below(sim, 100) < percent;
}

bool sim_is_due(const struct sim *sim, uint64_t at_ms, uint64_t *next_ms)
{
    if (at_ms < *next_ms)
        *next_ms = at_ms;
    return at_ms <= sim->now_ms;
}

static void print_line(const struct sim *sim, const char *format, va_list args)
{
    printf("%7" PRIu64 " ", sim->now_ms);
    vprintf(format, args);
    putchar('\n');
}

void sim_trace(const struct sim *sim, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (sim->trace)
        print_line(sim, format, args);
    va_end(args);
}

static void print_records(const struct core *core)
{
    map_each (const struct node, node, &core->nodes)
        printf("node %s\n", message_to_json(node->record, JSON_SPARSE));
    map_each (const struct volume, volume, &core->volumes)
        printf("volume %s\n", message_to_json(volume->record, JSON_SPARSE));
}

void sim_fail(const struct sim *sim, int invariant, const char *format, ...)
{
    if (sim->trace && sim->core)
        print_records(sim->core);
    printf("seed %" PRIu64 " breaks invariant %d at", sim->seed, invariant);
    va_list args;
    va_start(args, format);
    print_line(sim, format, args);
    va_end(args);
    fflush(stdout);
    _exit(1);
}

void records_erase(struct map *records, const char *key)
{
    free(map_remove(records, key));
}

void records_put(struct map *records, const char *key, const void *data, size_t size)
{
    ProtobufCBinaryData *record = xmalloc(sizeof *record + size);
    *record = (ProtobufCBinaryData){ size, memcpy(record + 1, data, size) };
    records_erase(records, key);
    map_put(records, key, record);
}

void records_clear(struct map *records)
{
    map_each (void, record, records)
        free(record);
    map_done(records);
}

void records_copy(struct map *to, const struct map *from)
{
    records_clear(to);
    list_each (struct map_entry, entry, &from->entries, link) {
        const ProtobufCBinaryData *record = entry->value;
        records_put(to, entry->key, record->data, record->len);
    }
}

static struct scenario draw_scenario(struct sim *sim)
{
    struct scenario scenario = { .host_count = 1 + sim_draw_below(sim, HOSTS_MAX) };
    scenario.zone_count = scenario.host_count > 2 ? 1 + sim_draw_below(sim, 2) : 1;
    scenario.slot_count = sim_draw_chance(sim, 30) ? 2 + (int64_t)sim_draw_below(sim, 4) : 0;
    scenario.attach = sim_draw_chance(sim, 80);
    scenario.stage = sim_draw_chance(sim, 80);
    scenario.offline_expand = sim_draw_chance(sim, 40);
    scenario.can_fence = sim_draw_chance(sim, 60);
    scenario.has_rollbacks = sim_draw_chance(sim, 15) || sim->scenario.has_rollbacks;
    scenario.external_detach_enabled = scenario.attach && sim_draw_chance(sim, 20);
    scenario.call_fault_rate = (unsigned)sim_draw_below(sim, 30);
    scenario.call_ms = 1 + sim_draw_below(sim, sim_draw_chance(sim, 50) ? 10 : 1500);
    scenario.fault_every_ms = 500 + sim_draw_below(sim, 12000);
    scenario.request_every_ms = 200 + sim_draw_below(sim, 1500);
    return scenario;
}

/* Runs all events up to `end_ms`. */
static void advance_time(struct sim *sim, uint64_t end_ms)
{
    for (unsigned iteration_count = 0; sim->now_ms < end_ms; iteration_count++) {
        uint64_t next_ms = end_ms;
        size_t before = sim->event_count;
        rollback_poll(sim, &next_ms);
        leader_poll(sim, &next_ms);
        cloud_poll(sim, &next_ms);
        for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->scenario.host_count;
             host++) {
            network_poll(sim, host, &next_ms);
            host_poll(sim, host, &next_ms);
        }
        REQUIRE(sim, iteration_count < 10000, 11, "livelock: virtual time does not advance");
        if (sim->event_count == before && next_ms > sim->now_ms) {
            sim->now_ms = next_ms;
            iteration_count = 0;
        }
    }
}

static void run_fault_phase(struct sim *sim)
{
    uint64_t request_ms = 0, fault_ms = 3000;
    while (sim->now_ms < FAULT_PHASE_MS) {
        advance_time(sim, request_ms < fault_ms ? request_ms : fault_ms);
        if (sim->now_ms >= request_ms) {
            users_send_request(sim);
            /* Requests come in bursts, since races need them close together. */
            uint64_t gap_ms = sim_draw_chance(sim, 50) ? sim->scenario.request_every_ms : 5;
            request_ms = sim->now_ms + sim_draw_below(sim, gap_ms);
        }
        if (sim->now_ms >= fault_ms) {
            faults_inject(sim);
            fault_ms = sim->now_ms + sim_draw_below(sim, sim->scenario.fault_every_ms);
        }
    }
}

static void run_until_converged(struct sim *sim, char *(*get_pending)(struct sim *))
{
    for (uint64_t end_ms = sim->now_ms + CONVERGE_MS;;) {
        advance_time(sim, sim->now_ms + CONVERGE_POLL_MS);
        faults_clear(sim);
        cleanup_free char *description = get_pending(sim);
        if (!description)
            return;
        REQUIRE(sim, sim->now_ms < end_ms, 4, "long after the last fault, %s", description);
    }
}

static void set_up(struct sim *sim)
{
    sim->scenario = draw_scenario(sim);
    sim->controller_up = true;
    sim->detection_deadline_ms = NEVER;
    leader_start(sim);
    for (size_t i = 0; i < sim->scenario.host_count; i++) {
        struct sim_host *host = &sim->hosts[i];
        *host = (struct sim_host){ .index = i, .fence_ms = NEVER };
        snprintf(host->name, sizeof host->name, "h%c", (char)('0' + i));
        snprintf(host->node_id, sizeof host->node_id, "i-%c", (char)('0' + i));
        host->zone[0] = (char)('a' + i % sim->scenario.zone_count);
        if (i == 0 || sim_draw_chance(sim, 75)) /* the others join later */
            host_boot(sim, host);
    }
}

static void tear_down(struct sim *sim)
{
    leader_crash(sim);
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->scenario.host_count; host++) {
        host_power_off(sim, host);
        network_clear(host);
        records_clear(&host->journal);
        host_free(host);
    }
    cloud_free(sim);
    records_clear(&sim->store);
    records_clear(&sim->backup);
    records_clear(&sim->restored_store);
    map_done(&sim->deleted_volume_ids);
    map_done(&sim->used_disks);
    map_done(&sim->acknowledged_volume_ids);
}

int main(int argc, char **argv)
{
    bool forces_rollbacks = argc > 1 && string_equal(argv[1], "--rollbacks");
    argc -= forces_rollbacks;
    argv += forces_rollbacks;
    uint64_t first = argc > 1 ? strtoull(argv[1], nullptr, 10) : 1;
    uint64_t count = argc > 2 ? strtoull(argv[2], nullptr, 10) : 1;
    size_t call_count = 0, start_count = 0, fence_count = 0, rollback_count = 0, passed_count = 0;
    setvbuf(stdout, nullptr, _IOLBF, 0);
    for (uint64_t seed = first; seed < first + count; seed++) {
        struct sim sim = { .seed = seed, .random = { { seed, ~seed } }, .trace = argc == 2 };
        sim.scenario.has_rollbacks = forces_rollbacks;
        set_up(&sim);
        run_fault_phase(&sim);
        sim_trace(&sim, "healing");
        sim.faults_disabled = true;
        run_until_converged(&sim, converge_workloads);
        run_until_converged(&sim, converge_to_empty);
        call_count += sim.call_count;
        start_count += sim.start_count;
        fence_count += sim.fence_count;
        rollback_count += sim.rollback_count;
        passed_count++;
        tear_down(&sim);
    }
    printf("%zu seeds passed: %zu driver calls, %zu holders started, %zu fences, %zu rollbacks\n",
           passed_count, call_count, start_count, fence_count, rollback_count);
    return 0;
}
