#include "model/redact.h"

#include "base/memory.h"
#include "base/string_util.h"
#include "model/message.h"

#include <ctype.h>

static constexpr int INPUT_MAX_BYTES = 16 << 10;
static constexpr int OUTPUT_MAX_BYTES = 800;
/* Shorter secrets, such as "ro", match only as whole words. */
static constexpr int SUBSTRING_MIN_BYTES = 4;
/* A secret's prefix of this length matches at the end of a text. */
static constexpr int PREFIX_MIN_BYTES = 4;

struct redaction {
    const char *text;
    size_t length;
    bool *is_redacted;
};

static bool is_escape(const char *text, char byte)
{
    return text[0] == '\\' && text[1] == (byte == '\n'   ? 'n'
                                          : byte == '\t' ? 't'
                                          : byte == '\r' ? 'r'
                                                         : byte);
}

/* Returns the number of bytes at the start of `text` that match `secret`, or 0. */
static size_t match_secret(const char *text, const char *secret, size_t length, bool quoted)
{
    size_t offset = 0;
    for (size_t i = 0; i < length; i++) {
        if (!text[offset])
            return i >= PREFIX_MIN_BYTES ? offset : 0;
        if (quoted && is_escape(text + offset, secret[i]))
            offset += 2;
        else if (text[offset++] != secret[i])
            return 0;
    }
    return offset;
}

static void redact_secret(struct redaction *redaction, const char *secret, size_t length)
{
    const char *text = redaction->text;
    for (size_t offset = 0; offset < redaction->length; offset++) {
        size_t size = match_secret(text + offset, secret, length, true)
                          ?: match_secret(text + offset, secret, length, false);
        bool in_word = (offset && isalnum((unsigned char)text[offset - 1])) ||
                       isalnum((unsigned char)text[offset + size]);
        if (length >= SUBSTRING_MIN_BYTES || !in_word)
            memset(redaction->is_redacted + offset, true, size);
    }
}

/* Drivers split a secret into lines, and mount options at commas and equal signs, so each part is
 * also redacted. */
static void redact_secret_and_parts(struct redaction *redaction, const char *secret)
{
    redact_secret(redaction, secret, strlen(secret));
    if (!strpbrk(secret, ",=\n"))
        return;
    for (size_t length; *secret; secret += length + (secret[length] != '\0')) {
        length = strcspn(secret, ",\r\n");
        redact_secret(redaction, secret, length);
        const char *equals = memchr(secret, '=', length);
        if (equals && secret + length - equals > SUBSTRING_MIN_BYTES)
            redact_secret(redaction, equals + 1, (size_t)(secret + length - equals - 1));
    }
}

static void redact_pairs(struct redaction *redaction, size_t count, Pair *const *pairs)
{
    pointers_each (const Pair, pair, pairs, count)
        redact_secret_and_parts(redaction, pair->value);
}

static void redact_sensitive(struct redaction *redaction, const Sensitive *sensitive)
{
    repeated_each (const char, flag, sensitive, mount_flags)
        redact_secret_and_parts(redaction, flag);
    redact_pairs(redaction, REPEATED(sensitive, secrets));
    redact_pairs(redaction, REPEATED(sensitive, provision_secrets));
    redact_pairs(redaction, REPEATED(sensitive, attach_secrets));
    redact_pairs(redaction, REPEATED(sensitive, stage_secrets));
    redact_pairs(redaction, REPEATED(sensitive, publish_secrets));
    redact_pairs(redaction, REPEATED(sensitive, expand_secrets));
    redact_pairs(redaction, REPEATED(sensitive, node_expand_secrets));
}

static bool has_mount_flag(const Sensitive *merged, const char *flag)
{
    repeated_each (const char, known, merged, mount_flags)
        if (string_equal(known, flag))
            return true;
    return false;
}

static void merge_pairs(size_t *count, Pair ***merged, size_t source_count, Pair *const *source)
{
    pointers_each (const Pair, pair, source, source_count) {
        bool known = false;
        pointers_each (const Pair, other, *merged, *count)
            known |= string_equal(other->value, pair->value);
        if (!known)
            repeated_append(count, merged, message_copy(pair));
    }
}

#define MERGE_PAIRS(merged, source, field)                                                         \
    merge_pairs(&(merged)->n_##field, &(merged)->field, REPEATED(source, field))

bool redact_merge_sensitive(Sensitive **merged, const Sensitive *source)
{
    if (!source || !protobuf_c_message_get_packed_size(&source->base))
        return false;
    if (!*merged)
        *merged = MESSAGE_NEW(sensitive);
    size_t size = protobuf_c_message_get_packed_size(&(*merged)->base);
    repeated_each (const char, flag, source, mount_flags)
        if (!has_mount_flag(*merged, flag))
            repeated_add(*merged, mount_flags, xstrdup(flag));
    MERGE_PAIRS(*merged, source, secrets);
    MERGE_PAIRS(*merged, source, secret_files);
    MERGE_PAIRS(*merged, source, provision_secrets);
    MERGE_PAIRS(*merged, source, attach_secrets);
    MERGE_PAIRS(*merged, source, stage_secrets);
    MERGE_PAIRS(*merged, source, publish_secrets);
    MERGE_PAIRS(*merged, source, expand_secrets);
    MERGE_PAIRS(*merged, source, node_expand_secrets);
    return protobuf_c_message_get_packed_size(&(*merged)->base) > size;
}

char *redact_text(const char *text, const Sensitive *sensitive)
{
    cleanup_free char *scanned = xstrndup(text, INPUT_MAX_BYTES);
    size_t length = strlen(scanned);
    cleanup_free bool *is_redacted = xcalloc(length + 1, sizeof *is_redacted);
    if (sensitive)
        redact_sensitive(&(struct redaction){ scanned, length, is_redacted }, sensitive);

    char output[OUTPUT_MAX_BYTES + sizeof "***..."], *end = output;
    size_t offset = 0;
    for (; offset < length && end < output + OUTPUT_MAX_BYTES; offset++) {
        if (!is_redacted[offset])
            *end++ = scanned[offset];
        else if (offset == 0 || !is_redacted[offset - 1])
            end = stpcpy(end, "***");
    }
    stpcpy(end, offset < length ? "..." : "");
    string_make_printable(output);
    return xstrdup(output);
}
