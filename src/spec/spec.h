/* Parses the input of `berth apply`: volumes, classes and jobs in Nomad's formats, and exports from
 * Kubernetes and Nomad. The format is detected from the content. */
#pragma once
#include "base/error.h"
#include "base/vector.h"
#include "proto/spec.pb-c.h"

/* The size limit of an export. An HCL file is limited to 4 MiB. */
constexpr int SPEC_MAX_BYTES = 128 << 20;

struct spec_options {
    const char *namespace; /* for objects without one; nullptr means the default */
    bool stateful_sets;    /* imports a claim such as data-db-0 as data-db[0] */
};

/* Zeroed before the first file, and released by spec_done. */
struct spec {
    Manifest *manifest;         /* all valid; complete after spec_finish */
    struct vector warnings;     /* strings: fields that berth ignores */
    struct vector rejections;   /* strings: objects that were not imported, with reasons */
    struct spec_parser *parser; /* private */
};

/* Adds one file's contents to `spec`. Messages start with "`name`:LINE: ". After an error, only
 * spec_done may be called. */
[[nodiscard]] int spec_read(struct spec *spec, const char *name, const char *text, size_t size,
                            const struct spec_options *options, struct error *err);
/* Call once, after the last file: an exported volume's secrets and attachments may be in any. */
[[nodiscard]] int spec_finish(struct spec *spec, const struct spec_options *options,
                              struct error *err);
void spec_done(struct spec *spec);

#define cleanup_spec [[gnu::cleanup(spec_done)]]
