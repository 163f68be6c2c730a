/* "Did you mean" suggestions. Set `word`, add each candidate, and read `best`, which stays nullptr
 * if no candidate is similar enough. */
#pragma once
#include <stddef.h>

struct suggestion {
    const char *word;
    const char *best; /* borrowed */
    size_t distance;
};

void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate);
