/* Version ranges in the syntax of the constraint operators `version` and `semver`. */
#pragma once

/* range is like ">= 1.2, < 2" or "~> 1.4". */
bool version_range_is_valid(const char *range);
/* A pre-release such as 1.3.0-beta precedes its release. Unless `any_prerelease` is set, it matches
 * only a range that names a pre-release of the same version. */
bool version_is_in_range(const char *version, const char *range, bool any_prerelease);
