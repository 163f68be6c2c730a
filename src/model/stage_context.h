/* What berth tells the built-in driver in the publish_context of NodeStageVolume. */
#pragma once

/* Present if the volume has been mounted as a file system. */
#define STAGE_CONTEXT_FORMATTED "berth.formatted"
/* The volume's size in bytes, or 0. */
#define STAGE_CONTEXT_SIZE "berth.size"
