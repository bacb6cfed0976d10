/* A Tokenizer from the inside, and the loaders that fill one in. */
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/wordpiece.h"

#define GGUF_KEY(name) "tokenizer.ggml." name
#define GGUF_PADDING_FORMAT "[PAD%d]"
/* An export adds these for whatever the standard keys cannot say. The rules are a tokenizer.json cut down to
 * what load_rules reads; the flags are pairs of an id and its TokenFlags. */
#define GGUF_RULES_KEY "tokenizer.weir.rules"
#define GGUF_FLAGS_KEY "tokenizer.weir.token_flags"

typedef enum WordModel { WORDS_BPE, WORDS_WORDPIECE, WORDS_UNIGRAM } WordModel;

/* Text passes through the members from `raw_added` on, and ends in the one that `model` names. */
struct Tokenizer {
    TokenizerInfo info;
    Vocabulary vocabulary;
    AddedSet raw_added;
    Pipeline pipeline;
    AddedSet normalized_added;
    WordModel model;
    Bpe bpe;
    WordPiece wordpiece;
    Unigram unigram;
};

/* Each loader sets `info`, the tokens, the pipeline and the model; tokenizer_open derives the rest. */
bool load_gguf(Tokenizer *tokenizer, const Json *settings, const Log *log, Error *error);
bool load_folder(Tokenizer *tokenizer, const Checkpoint *folder, const Log *log, Error *error);

/* The forms that a folder's tokenizer comes in. `config` is tokenizer_config.json, or NULL. */
bool load_tokenizer_json(Tokenizer *tokenizer, const Json *root, Error *error);
bool load_sentencepiece(Tokenizer *tokenizer, Str model, const Json *config, Error *error);

/* Parts of tokenizer.json that turn up elsewhere too. */

/* The pipeline and the model's options, once the vocabulary is in. */
bool load_rules(Tokenizer *tokenizer, const Json *root, Error *error);
/* An object of spellings and their ids. */
bool load_vocabulary(Tokenizer *tokenizer, const Json *ids, Error *error);
/* An object with "content" and flags. A token that the vocabulary already has keeps its id. */
bool load_added_token(Tokenizer *tokenizer, int64_t id, const Json *entry, Error *error);
