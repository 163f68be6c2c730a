/* The dashboard's static files, embedded in the executable. */
#pragma once
#include "http/request.h"

/* Fills `ret` with the file `name`, or with index.html if `name` is nullptr. The body is static. */
[[nodiscard]] int dashboard_get_file(const char *name, struct http_response *ret,
                                     struct error *err);
