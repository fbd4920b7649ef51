/** Tokenizers: from texts to packed token ids, exactly as Hugging Face's tokenizers package gives them. */
#ifndef SERRATE_TOKENIZER_H
#define SERRATE_TOKENIZER_H

#include "serrate/core.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A WordPiece, Unigram or BPE tokenizer. Many threads may use it at once. */
typedef struct serrate_tokenizer serrate_tokenizer;

/** The tokens of a batch of texts, in host memory. */
typedef struct serrate_tokens serrate_tokens;

/** Reads a tokenizer.json of at most 64 MiB, which is not needed afterwards. The truncation and padding that it sets
 *  are ignored. SERRATE_ERROR_UNSUPPORTED names a stage or a setting that this library lacks. @since 1.1 */
SERRATE_API serrate_error* serrate_tokenizer_load(const char* path, serrate_tokenizer** tokenizer);

/** The same for a file's contents, which are not kept. @since 1.1 */
SERRATE_API serrate_error* serrate_tokenizer_parse(const void* contents, int64_t bytes, serrate_tokenizer** tokenizer);

/** Frees a tokenizer. NULL is ignored. @since 1.1 */
SERRATE_API void serrate_tokenizer_destroy(serrate_tokenizer* tokenizer);

/** Arguments of serrate_tokenizer_encode(). Zero the struct, then set struct_size. Each tensor is in host memory. */
typedef struct serrate_tokenizer_encode_args {
  int64_t struct_size;
  serrate_tensor texts; /**< [bytes]; uint8, with no gaps: the texts in UTF-8, end to end. Each has at most 16 MiB. */
  serrate_tensor text_offsets; /**< [count + 1]; int32 or int64, non-decreasing, within [0, bytes]. */
  serrate_tensor pairs;        /**< Optional: a second text for each, laid out like `texts`. */
  serrate_tensor pair_offsets; /**< [count + 1], with `pairs`. */
  /** Not 0: the most tokens of a text or a pair, counting the special tokens; it must leave room for more than those.
   *  A text loses its end. Of a pair, the longer text does first. */
  int64_t max_tokens;
} serrate_tokenizer_encode_args;

/** Tokenizes each text, and adds its special tokens. It runs on the threads of `context`, which must be the CPU's, and
 *  returns when it is done. An error names the first text that is at fault. Free `*tokens` with
 *  serrate_tokens_destroy(). @since 1.1 */
SERRATE_API serrate_error* serrate_tokenizer_encode(serrate_context* context, const serrate_tokenizer* tokenizer,
                                                    const serrate_tokenizer_encode_args* args, serrate_tokens** tokens);

/** Values of serrate_tokens_describe()'s `array`. */
enum {
  SERRATE_TOKENS_IDS = 0,      /**< [tokens]; int32. */
  SERRATE_TOKENS_TYPE_IDS = 1, /**< [tokens]; int32. */
  SERRATE_TOKENS_OFFSETS = 2,  /**< [count + 1]; int64. Text i has the tokens from offsets[i] to offsets[i + 1]. */
  SERRATE_TOKENS_VECTORS = 3   /**< [tokens, width]; float32. Only serrate_text_model_embed_tokens() gives it. */
};

/** Fills `description` with one of the arrays, whose memory lives as long as `tokens`. @since 1.1 */
SERRATE_API serrate_error* serrate_tokens_describe(const serrate_tokens* tokens, int32_t array,
                                                   serrate_tensor* description);

/** Frees tokens. NULL is ignored. @since 1.1 */
SERRATE_API void serrate_tokens_destroy(serrate_tokens* tokens);

#ifdef __cplusplus
}
#endif
#endif
