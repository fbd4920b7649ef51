#include "additions.h"

void check_models_and_additions(void) {
  check_models();
  check_added_operations();
  check_added_runs();
  check_tokenizers();
  check_text_models();
}
