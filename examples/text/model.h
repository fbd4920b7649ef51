/* A stand-in for a model's projections, and attention over them in double precision. */
#ifndef MODEL_H
#define MODEL_H

#include "text.h"

enum { HEADS = 4, HEAD_DIM = 64, WIDTH = HEADS * HEAD_DIM };

typedef enum { QUERY, KEY, VALUE } Role;

/* The numbers of one word, drawn from its spelling and its place in its line. They are exact in float16, and a
 * value's are within [-1, 1]. */
void model_embed(const Text* text, int64_t line, int64_t word, Role role, float numbers[WIDTH]);

/* What attention gives for one word, computed plainly. */
void model_attend(const Text* text, int64_t line, int64_t word, double result[WIDTH]);

#endif
