#include "base/clock.h"
#include "base/memory.h"
#include "base/string_util.h"
#include "cli/client/change.h"
#include "cli/client/show.h"
#include "cli/commands/verbs.h"

static int run_create(const struct invocation *invocation, struct error *err)
{
    cleanup_message TokenRequest *request = MESSAGE_NEW(token_request);
    int role = enum_parse(&token__role__descriptor,
                          string_or_default(invocation_get_flag(invocation, "role"), ""));
    if (role <= 0)
        return error_set(err, ERROR_INVALID, "choose a --role: node, read, write or admin");
    request->role = (Token__Role)role;
    field_set(&request->name, invocation_get_flag(invocation, "name"));
    cleanup_vector struct vector namespaces = invocation_get_flag_values(invocation, "namespace");
    vector_each (const char, namespace, &namespaces)
        repeated_add(request, namespaces, xstrdup(namespace));
    const char *ttl = invocation_get_flag(invocation, "ttl");
    if (ttl && duration_parse(ttl, &request->ttl_ms, err) < 0)
        return error_wrap(err, "--ttl");
    if (ttl && !request->ttl_ms)
        return error_set(err, ERROR_INVALID, "--ttl must be more than 0");

    struct client_request post = {
        .method = "POST", .path = "/v1/tokens", .body = request, .response_type = &token__descriptor
    };
    cleanup_response struct client_response response = {};
    if (client_call(&post, &response, err) < 0)
        return -1;
    const Token *token = response.message;
    if (invocation->json)
        show_json(token);
    else
        output_print_line("%s", token->token);
    return 0;
}

static void add_token_row(struct table *table, const void *item)
{
    const Token *token = item;
    cleanup_free char *namespaces = format_names(REPEATED(token, namespaces));
    uint64_t now_ms = clock_get_unix_ms();
    table_add_cell(table, STYLE_PLAIN, token->id);
    table_add_cell(table, STYLE_PLAIN, token->name);
    table_add_cell(table, STYLE_PLAIN, ENUM_NAME(token__role, (int)token->role));
    table_add_cell(table, STYLE_PLAIN, string_or_default(namespaces, "all"));
    table_add_cell(table, STYLE_PLAIN, format_age(token->created_ms).text);
    if (token->suspended)
        table_add_cell(table, STYLE_ERROR, "suspended");
    else if (token->expires_ms > now_ms)
        table_add_formatted(table, "in %s", duration_format(token->expires_ms - now_ms).text);
    else
        table_add_cell(table, token->expires_ms ? STYLE_ERROR : STYLE_PLAIN,
                       token->expires_ms ? "expired" : "never");
    table_add_cell(table, STYLE_PLAIN, token->created_by);
}

static int run_list(const struct invocation *invocation, struct error *err)
{
    static const struct list_view view = {
        .path = "/v1/tokens",
        .type = &token_list__descriptor,
        .headings = "ID,NAME?,ROLE,NAMESPACES,>AGE,EXPIRES,MADE BY",
        .add_row = add_token_row,
        .empty_hint = "Create one with: berth token create --role read",
    };
    return show_list(invocation, &view, err);
}

static int run_revoke(const struct invocation *invocation, struct error *err)
{
    return change_submit_action(invocation, "tokens", nullptr, nullptr, err);
}

static int run_resume(const struct invocation *invocation, struct error *err)
{
    return change_submit_action(invocation, "tokens", "resume", nullptr, err);
}

static const struct flag create_flags[] = {
    { .name = "role", .value = "ROLE", .help = "node (lets a node join), read, write or admin" },
    { .name = "name", .value = "TEXT", .help = "a label for the token list and events" },
    { .name = "ttl",
      .value = "DURATION",
      .help = "lifetime (default: one day for a node token, otherwise unlimited)" },
    { .name = "namespace",
      .short_name = 'n',
      .value = "NAMESPACE",
      .help = "restrict it to these namespaces",
      .is_repeatable = true },
    {},
};

const struct verb token_verbs[] = {
    {
        .name = "token create",
        .summary = "Create a token and print it",
        .details = "berth keeps only a hash, so the token cannot be shown again.",
        .examples = "berth token create --role node\n"
                    "berth token create --role write --namespace shop --ttl 90d --name deploys",
        .flags = create_flags,
        .run = run_create,
    },
    { .name = "token list",
      .summary = "List tokens",
      .examples = "berth token list",
      .run = run_list },
    {
        .name = "token revoke",
        .arguments = "ID",
        .summary = "Revoke a token",
        .details = "berth token list shows the ids.",
        .examples = "berth token revoke 5f0c2a9d41e7b3c68a12",
        .waits = true,
        .run = run_revoke,
    },
    {
        .name = "token resume",
        .arguments = "ID",
        .summary = "Reactivate a suspended token",
        .details = "When berth's records are rolled back, as in a restore, every token is "
                   "suspended, since its revocation may have been lost.",
        .examples = "berth token resume 5f0c2a9d41e7b3c68a12",
        .waits = true,
        .run = run_resume,
    },
    {},
};
