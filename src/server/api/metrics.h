/* Metrics for /v1/metrics that the core does not store. */
#pragma once
#include "server/api/state.h"

/* Updates the step histograms if `event` reports a finished CSI step. */
void metrics_record_event(struct api *api, const Event *event);
void metrics_reset(struct api *api);
