/* Many fake agents in one process. They join and use the real link protocol over TLS, but mount and
 * run nothing: every operation succeeds immediately. The nodes are fake0, fake1... in the
 * datacenter "fake".
 *
 * For each line of input, it prints the numbers of connected agents and mounted volumes. The line
 * "claim N" first claims the volumes v0 to v(N-1), round-robin across the agents. */
#include "tool.h"

#include "base/log.h"
#include "base/map.h"
#include "base/random.h"
#include "link/dialer.h"
#include "model/json.h"
#include "model/link_protocol.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>

static constexpr int JOINING_MAX = 32;

static struct {
    struct event_base *loop;
    struct fake_agent *agents;
    size_t count, opened, connected, mounted;
    char *directory, *server, *token;
    Plugin *plugin;
    struct random random;
} fleet;

struct fake_agent {
    struct dialer *dialer;
    Host *host;
    struct map holder_reports, mounts; /* by claim and by volume */
    uint64_t epoch, generation;
    bool accepted;
};

#define SEND(agent, BODY, field, value)                                                            \
    do {                                                                                           \
        ToServer envelope = TO_SERVER__INIT;                                                       \
        envelope.body_case = TO_SERVER__BODY_##BODY;                                               \
        envelope.field = value;                                                                    \
        dialer_send((agent)->dialer, &envelope);                                                   \
    } while (0)

static void send_hello(void *context)
{
    struct fake_agent *agent = context;
    cleanup_vector struct vector holder_reports = {}, mounts = {};
    map_each (HolderReport, holding, &agent->holder_reports)
        vector_append(&holder_reports, holding);
    map_each (MountReport, mount, &agent->mounts)
        vector_append(&mounts, mount);
    Hello hello = HELLO__INIT;
    hello.protocol = LINK_PROTOCOL;
    hello.host = agent->host;
    hello.epoch = agent->epoch;
    hello.generation = agent->generation;
    hello.n_holder_reports = holder_reports.count;
    hello.holder_reports = (HolderReport **)holder_reports.items;
    hello.n_mounts = mounts.count;
    hello.mounts = (MountReport **)mounts.items;
    SEND(agent, HELLO, hello, &hello);
}

static void complete_operation(struct fake_agent *agent, const Operation *operation)
{
    fleet.mounted -= map_get_count(&agent->mounts);
    if (operation->step != STEP__NODE_EXPAND)
        message_free(map_remove(&agent->mounts, operation->volume_id));
    if (operation->step == STEP__MOUNT) {
        MountReport *mount = MESSAGE_NEW(mount_report);
        field_set(&mount->volume_id, operation->volume_id);
        field_set(&mount->boot_id, agent->host->boot_id);
        field_set_message(&mount->capability, operation->capabilities[0]);
        mount->ready = true;
        map_put(&agent->mounts, operation->volume_id, mount);
    }
    fleet.mounted += map_get_count(&agent->mounts);
    OperationResult result = OPERATION_RESULT__INIT;
    result.id = operation->id;
    result.status = OPERATION_RESULT__STATUS__OK;
    result.bytes = operation->bytes;
    SEND(agent, RESULT, result, &result);
}

static void record_claim(struct fake_agent *agent, const Claim *claim)
{
    HolderReport *holding = MESSAGE_NEW(holder_report);
    field_set_message(&holding->claim, claim);
    message_free(map_remove(&agent->holder_reports, claim->id));
    map_put(&agent->holder_reports, claim->id, holding);
    if (!claim->work)
        return;
    holding->report = MESSAGE_NEW(report);
    field_set(&holding->report->claim_id, claim->id);
    holding->report->state = ALLOCATION__STATE__HEALTHY;
    SEND(agent, REPORT, report, holding->report);
}

static void release_claim(struct fake_agent *agent, char *claim_id)
{
    message_free(map_remove(&agent->holder_reports, claim_id));
    Report report = REPORT__INIT;
    report.claim_id = claim_id;
    report.state = ALLOCATION__STATE__STOPPED;
    SEND(agent, RELEASE, release, &report);
}

static void open_more_dialers(void);

static void on_received(void *context, const ToAgent *message)
{
    struct fake_agent *agent = context;
    Empty empty = EMPTY__INIT;
    switch (message->body_case) {
    case TO_AGENT__BODY_HELLO_REPLY:
        agent->epoch = message->hello_reply->epoch;
        agent->generation = message->hello_reply->generation;
        fleet.connected += !agent->accepted;
        agent->accepted = true;
        open_more_dialers();
        break;
    case TO_AGENT__BODY_HEARTBEAT:
        SEND(agent, HEARTBEAT, heartbeat, &empty);
        break;
    case TO_AGENT__BODY_OPERATION:
        complete_operation(agent, message->operation);
        break;
    case TO_AGENT__BODY_GRANT:
        record_claim(agent, message->grant);
        break;
    case TO_AGENT__BODY_REVOKE:
        release_claim(agent, message->revoke->claim_id);
        break;
    case TO_AGENT__BODY_RESYNC:
        send_hello(agent);
        break;
    default:
        break;
    }
}

static void on_disconnected(void *context, const struct error *)
{
    struct fake_agent *agent = context;
    fleet.connected -= agent->accepted;
    agent->accepted = false;
}

static void on_failed(void *context, const struct error *reason)
{
    errx(1, "%s: %s", ((struct fake_agent *)context)->host->name, reason->text);
}

static Host *create_host(size_t index)
{
    Host *host = MESSAGE_NEW(host);
    field_take(&host->name, xasprintf("fake%zu", index));
    field_set(&host->boot_id, host->name);
    field_set(&host->journal_id, host->name);
    field_set(&host->datacenter, "fake");
    field_set(&host->version, BERTH_VERSION);
    Plugin *plugin = repeated_add(host, plugins, message_copy(fleet.plugin));
    field_take(&plugin->node_id, xasprintf("i-%s", host->name));
    return host;
}

/* Limited to JOINING_MAX at a time, since this one thread does all their TLS handshakes. */
static void open_more_dialers(void)
{
    static const struct dialer_events events = { send_hello, on_received, on_disconnected };
    for (; fleet.opened < fleet.count && fleet.opened < fleet.connected + JOINING_MAX;
         fleet.opened++) {
        struct fake_agent *agent = &fleet.agents[fleet.opened];
        agent->host = create_host(fleet.opened);
        struct dialer_config *config = xmalloc(sizeof *config);
        *config = (struct dialer_config){ .host = agent->host->name,
                                          .directory = xasprintf("%s/%s", fleet.directory,
                                                                 agent->host->name),
                                          .token = fleet.token,
                                          .address_count = 1,
                                          .addresses = &fleet.server,
                                          .failed = on_failed,
                                          .context = agent };
        struct error error;
        if (dialer_open(fleet.loop, config, &events, agent, &agent->dialer, &error) != 0)
            errx(1, "%s", error.text);
    }
}

static void claim_volume(size_t index)
{
    struct fake_agent *agent = &fleet.agents[index % fleet.count];
    cleanup_message Claim *claim = MESSAGE_NEW(claim);
    char id[ID_SIZE];
    random_generate_id(&fleet.random, id);
    field_set(&claim->id, id);
    field_set(&claim->namespace_, "default");
    field_set(&claim->node, agent->host->name);
    field_take(&claim->holder, xasprintf("mount at /mnt/v%zu", index));
    VolumeUse *use = repeated_add(claim, uses, MESSAGE_NEW(volume_use));
    field_take(&use->volume, xasprintf("v%zu", index));
    field_take(&use->path, xasprintf("/mnt/v%zu", index));
    record_claim(agent, claim);
    SEND(agent, CLAIM, claim, claim);
}

static void on_input(struct bufferevent *input, void *)
{
    for (char *line;
         (line = evbuffer_readln(bufferevent_get_input(input), nullptr, EVBUFFER_EOL_LF));
         free(line)) {
        const char *claims = string_skip_prefix(line, "claim ");
        for (size_t i = 0, count = claims ? parse_count(claims) : 0; i < count; i++)
            claim_volume(i);
        print_json_line(
            json_pack("{si si}", "connected", (int)fleet.connected, "mounted", (int)fleet.mounted));
    }
}

static void on_input_ended(struct bufferevent *, short, void *)
{
    event_base_loopbreak(fleet.loop);
}

void run_fake_agents(struct event_base *loop, char **arguments)
{
    struct error error;
    log_configure(LOG_LEVEL_ERROR, false);
    fleet.loop = loop;
    fleet.count = parse_count(arguments[0]);
    fleet.directory = arguments[1];
    fleet.server = arguments[2];
    fleet.token = arguments[3];
    fleet.plugin = message_from_json(&plugin__descriptor, arguments[4], strlen(arguments[4]),
                                     JSON_PLAIN, &error);
    if (!fleet.plugin)
        errx(2, "%s", error.text);
    fleet.agents = xcalloc(fleet.count, sizeof *fleet.agents);
    fleet.random = random_create_seeded();
    open_more_dialers();
    struct bufferevent *input = bufferevent_socket_new(loop, STDIN_FILENO, 0);
    bufferevent_setcb(input, on_input, nullptr, on_input_ended, nullptr);
    bufferevent_enable(input, EV_READ);
    event_base_dispatch(loop);
}
