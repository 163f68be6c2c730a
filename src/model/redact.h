/* Redacts driver messages, which may quote requests and mount commands that contain secrets. */
#pragma once
#include "proto/spec.pb-c.h"

/* Returns a truncated, printable copy of `text` with the values in `sensitive`, which may be
 * nullptr, replaced by "***". The caller frees it. */
char *redact_text(const char *text, const Sensitive *sensitive);

/* Adds the values of `source`, which may be nullptr, that the owned message *merged lacks, and
 * allocates it on first use. Returns true if any were added. Keys may then repeat, so use the
 * result only for redact_text. Redacting twice instead is unsafe: the first pass could truncate the
 * text inside a secret. */
bool redact_merge_sensitive(Sensitive **merged, const Sensitive *source);
