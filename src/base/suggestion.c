#include "base/suggestion.h"
#include "base/string_util.h"

#include <sys/param.h>

static constexpr int WORD_MAX_LENGTH = 64;

/* Optimal string alignment distance: each insertion, deletion, substitution or transposition of
 * adjacent characters costs 1. */
static size_t compute_edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    unsigned char cost[WORD_MAX_LENGTH + 1][WORD_MAX_LENGTH + 1];
    for (size_t i = 0; i <= a_length; i++)
        for (size_t j = 0; j <= b_length; j++) {
            size_t min_cost = i + j;
            if (i && j) {
                min_cost = MIN(cost[i - 1][j], cost[i][j - 1]) + 1U;
                min_cost = MIN(min_cost, cost[i - 1][j - 1] + (size_t)(a[i - 1] != b[j - 1]));
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                min_cost = MIN(min_cost, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (unsigned char)min_cost;
        }
    return cost[a_length][b_length];
}

void suggestion_add_candidate(struct suggestion *suggestion, const char *candidate)
{
    size_t length = strnlen(suggestion->word, WORD_MAX_LENGTH + 1);
    size_t candidate_length = strlen(candidate);
    if (length > WORD_MAX_LENGTH || candidate_length > WORD_MAX_LENGTH)
        return;
    size_t distance = compute_edit_distance(suggestion->word, length, candidate, candidate_length);
    bool is_similar = distance <= MAX(1, length / 3) ||
                      (length >= 3 && string_skip_prefix(candidate, suggestion->word));
    if (is_similar && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
