/* Secrets that are kept in files. */
#pragma once
#include "base/error.h"
#include "proto/spec.pb-c.h"

/* Replaces the secret_files of an owned message with secrets that hold the files' contents, without
 * a trailing newline. Blocks. */
[[nodiscard]] int secrets_read_files(Sensitive *sensitive, struct error *err);
