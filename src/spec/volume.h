/* Volume files and class blocks, and the blocks that job files share with them. */
#pragma once
#include "spec/field.h"

extern const struct spec_block volume_block, constraint_block;

#define ACCESS_MODE_FIELD                                                                          \
    "access_mode", decode_enum, AT(Capability, access_mode), .names = &access_mode__descriptor,    \
        .zero_is_unset = true
#define ATTACHMENT_MODE_FIELD                                                                      \
    "attachment_mode", decode_enum, AT(Capability, attachment_mode),                               \
        .names = &attachment_mode__descriptor, .zero_is_unset = true

#define SENSITIVE(member)                                                                          \
    AT(Sensitive, member), WITHIN(VolumeSpec, sensitive, &sensitive__descriptor)

#define NO_VARIABLES "berth reads literals only, so replace each variable with its value"

/* Repeated Constraint. */
decode_fn decode_constraints;
/* Accepts only "csi", and stores nothing. */
decode_fn decode_volume_type;

/* Fills spec from a volume file or the body of a block. The caller validates it. */
[[nodiscard]] int volume_decode(struct spec_reader *reader, struct document_value *object,
                                VolumeSpec *spec, struct error *err);
