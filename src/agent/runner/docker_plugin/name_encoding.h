/* Container engines allow only letters, digits and - _ . in a name, and have no namespaces. So
 * volume db[0] is encoded as prod..db--0 in namespace prod, and as db--0 in the default
 * namespace. */
#pragma once
#include "base/error.h"
#include "proto/engine.pb-c.h"

/* Returns a message that the caller frees, or nullptr if `name` is not a valid encoding. */
EngineName *name_encoding_decode(const char *name, struct error *err);
/* Returns a string that the caller frees, or nullptr if the volume's name cannot be encoded. */
char *name_encoding_encode(const char *namespace, const char *volume);
/* Whether Create's options made entry->name refer to another volume than the one it encodes. */
bool name_encoding_is_alias(const EngineName *entry);
