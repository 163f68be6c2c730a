/* Parses the owner of a volume's root directory from a CLI flag or Docker option. */
#pragma once
#include "proto/spec.pb-c.h"

/* Sets uid and gid from a numeric "UID" or "UID:GID". Returns false for any other text. */
bool owner_parse(const char *text, Ownership *ownership);
