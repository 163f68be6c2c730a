/* The Get, List and Mount requests, which consult the catalog. Each responds to `request`. */
#pragma once
#include "agent/runner/docker_plugin/request.h"

void docker_plugin_handle_get(struct docker_request *request);
void docker_plugin_handle_list(struct docker_request *request);
void docker_plugin_handle_mount(struct docker_request *request);
