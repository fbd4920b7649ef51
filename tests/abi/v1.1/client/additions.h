/* The part of the client that was written for release 1.1. Like the rest, it never follows a change of the library. */
#ifndef ADDITIONS_H
#define ADDITIONS_H

#include "client.h"

void check_models_and_additions(void);
void check_added_operations(void);
void check_added_runs(void);
void check_tokenizers(void);
void check_text_models(void);

#endif
