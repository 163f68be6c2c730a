/* Volume class records. */
#include "core/object/object.h"

struct class *class_add(struct core *core, VolumeSpec *record)
{
    struct class *class = xcalloc(1, sizeof *class);
    class->object = (struct object){ .kind = KIND_CLASS, .index = core->index };
    class->record = record;
    map_put(&core->classes, name_make_key(record->namespace_, record->name).text, class);
    return class;
}

void class_free(void *object)
{
    struct class *class = object;
    message_free(class->record);
    free(class);
}
