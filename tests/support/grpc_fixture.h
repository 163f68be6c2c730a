/* A gRPC server with a few methods, a client, and a record of what each saw. */
#pragma once
#include "base/memory.h"
#include "base/string_util.h"
#include "grpc/client.h"
#include "grpc/server.h"
#include "loop.h"
#include "model/message.h"
#include "proto/spec.pb-c.h"

#include <openssl/x509.h>
#include <stdio.h>

static const struct grpc_method echo = { "/t/Echo", &pair__descriptor, &pair__descriptor, false };
static const struct grpc_method hang = { "/t/Hang", &pair__descriptor, &pair__descriptor, false };
static const struct grpc_method chat = { "/t/Chat", &pair__descriptor, &pair__descriptor, true };

struct fixture {
    struct event_base *loop;
    char directory[32], path[64];
    struct grpc_server *server;
    struct grpc_client *client;
    struct vector open_streams; /* not yet finished by their handlers */
    size_t handled_count, cancelled_count, disconnect_count;
    enum grpc_code last_end_code;
    bool had_certificate;
};

struct call_result {
    size_t ended, messages;
    struct grpc_status status;
    char message[256];
    char value[64];
    size_t value_bytes;
};

/* The key is the code to fail with, if it is a number. */
static inline void handle_echo(void *context, struct grpc_stream *stream, const void *request)
{
    struct fixture *fixture = context;
    Pair reply = *(const Pair *)request;
    fixture->handled_count++;
    fixture->had_certificate = grpc_get_peer_certificate(stream) != nullptr;
    long code = strtol(reply.key, nullptr, 10);
    if (code)
        grpc_finish(stream, code, "%s", reply.value);
    else
        grpc_reply(stream, &reply);
}

static inline void on_stream_cancelled(void *context, const struct grpc_status *status)
{
    struct fixture *fixture = context;
    fixture->cancelled_count++;
    fixture->last_end_code = status->code;
}

static inline void handle_hang(void *context, struct grpc_stream *stream, const void *)
{
    struct fixture *fixture = context;
    vector_append(&fixture->open_streams, stream);
    grpc_set_callbacks(stream, nullptr, on_stream_cancelled, fixture);
}

static inline void on_chat_message(void *context, const void *message)
{
    struct fixture *fixture = context;
    fixture->handled_count++;
    grpc_send(fixture->open_streams.items[0], message);
}

static inline void handle_chat(void *context, struct grpc_stream *stream, const void *request)
{
    assert_null(request);
    struct fixture *fixture = context;
    vector_append(&fixture->open_streams, stream);
    grpc_set_callbacks(stream, on_chat_message, on_stream_cancelled, fixture);
}

static inline void start_server(struct fixture *fixture, struct grpc_server_config config)
{
    static const struct grpc_route routes[] = { { &echo, handle_echo },
                                                { &hang, handle_hang },
                                                { &chat, handle_chat } };
    config.address = config.address ?: fixture->path;
    config.routes = routes;
    config.route_count = ARRAY_SIZE(routes);
    config.context = fixture;
    struct error err;
    if (grpc_server_open(fixture->loop, &config, &fixture->server, &err) != 0)
        fail_msg("%s", err.text);
}

static inline void on_client_disconnected(void *context)
{
    ((struct fixture *)context)->disconnect_count++;
}

static inline void create_client(struct fixture *fixture, struct grpc_client_config config)
{
    grpc_client_free(fixture->client);
    config.address = config.address ?: fixture->path;
    config.on_disconnected = on_client_disconnected;
    config.context = fixture;
    fixture->client = grpc_client_new(fixture->loop, &config);
}

static inline int set_up_fixture(void **state)
{
    struct fixture *fixture = *state = xcalloc(1, sizeof *fixture);
    fixture->loop = event_base_new();
    snprintf(fixture->directory, sizeof fixture->directory, "/tmp/berth-grpc-XXXXXX");
    assert_non_null(mkdtemp(fixture->directory));
    snprintf(fixture->path, sizeof fixture->path, "%s/socket", fixture->directory);
    create_client(fixture, (struct grpc_client_config){});
    return 0;
}

static inline int tear_down_fixture(void **state)
{
    struct fixture *fixture = *state;
    grpc_client_free(fixture->client);
    grpc_server_free(fixture->server);
    event_base_free(fixture->loop);
    vector_each (struct grpc_stream, stream, &fixture->open_streams)
        grpc_finish(stream, GRPC_ABORTED, "too late");
    vector_done(&fixture->open_streams);
    unlink(fixture->path);
    int status = rmdir(fixture->directory);
    free(fixture);
    return status;
}

#define FIXTURE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_fixture, tear_down_fixture)

static inline void on_message(void *context, const void *message)
{
    struct call_result *result = context;
    const Pair *pair = message;
    result->messages++;
    result->value_bytes = strlen(pair->value);
    snprintf(result->value, sizeof result->value, "%.63s", pair->value);
}

static inline void on_stream_ended(void *context, const struct grpc_status *status)
{
    struct call_result *result = context;
    result->ended++;
    result->status = *status;
    snprintf(result->message, sizeof result->message, "%s", status->message);
}

static inline void on_call_done(void *context, const void *reply, const struct grpc_status *status)
{
    assert_true((reply != nullptr) == (status->code == GRPC_OK));
    if (reply)
        on_message(context, reply);
    on_stream_ended(context, status);
}

static inline Pair make_pair(const char *key, const char *value)
{
    Pair pair = PAIR__INIT;
    pair.key = (char *)key;
    pair.value = (char *)value;
    return pair;
}

static inline struct call_result call_and_wait(struct fixture *fixture,
                                               const struct grpc_method *method, const char *key,
                                               const char *value,
                                               const struct grpc_options *options)
{
    struct call_result result = {};
    Pair request = make_pair(key, value);
    grpc_call(fixture->client, method, &request, options, on_call_done, &result);
    assert_int_equal(result.ended, 0);
    run_until(fixture->loop, result.ended);
    return result;
}

static inline char *make_padding(size_t bytes)
{
    return memset(xcalloc(bytes + 1, 1), 'x', bytes);
}

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
    } while (0)
