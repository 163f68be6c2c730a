/* Generates help text from the verb table. */
#pragma once
#include "cli/framework/verb.h"

#include <stdio.h>

#define HELP_DESCRIPTION "berth gives any Linux host the volumes of any CSI driver."
#define HELP_QUICKSTART                                                                            \
    "berth up &\n"                                                                                 \
    "berth volume create data --size 1GiB\n"                                                       \
    "berth run -v data:/mnt/data -- sh -c 'echo hello > /mnt/data/note'"

void help_print_overview(const struct vector *verbs);
/* Lists the verbs whose first word is `noun`. */
void help_print_noun(FILE *stream, const struct vector *verbs, const char *noun);
void help_print_verb(const struct verb *verb);

/* Return heap strings: "berth volume create NAME [flags]" and "-n, --namespace NAMESPACE". */
char *help_format_usage(const struct verb *verb);
char *help_format_flag(const struct flag *flag);
