/* Text to ids. Added tokens are cut out of the raw text, and again out of each remaining part once it has
 * been normalized. What is left is split into words for the model. */
#include "base/size.h"
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

typedef struct Encoder {
    const Tokenizer *tokenizer;
    TokenList *out;
    Span *plain; /* without empty or overlapping spans */
    size_t plain_count, plain_passed;
    Span *part_plain; /* those in the part in hand, counted from its start */
    PipelineScratch pipeline;
    BpeScratch bpe;
    UnigramScratch unigram;
} Encoder;

static bool copy_spans(Encoder *encoder, Str text, const Span *plain, size_t count, Error *error) {
    if (count == 0) return true;
    encoder->plain = mem_alloc(count, 2 * sizeof(Span));
    if (!encoder->plain) return fail_memory(error);
    encoder->part_plain = encoder->plain + count;
    for (size_t i = 0, floor = 0; i < count; i++) {
        Span span = plain[i];
        if (span.begin > span.end || span.end > text.size || (i > 0 && span.begin < plain[i - 1].begin))
            return fail(error, ERROR_INVALID_ARGUMENT, "plain span %zu is out of order or outside the text",
                        i);
        span.begin = MAX(span.begin, floor);
        if (span.begin >= span.end) continue;
        encoder->plain[encoder->plain_count++] = span;
        floor = span.end;
    }
    return true;
}

static size_t clip_spans(Encoder *encoder, Span part) {
    size_t count = 0;
    for (size_t i = encoder->plain_passed; i < encoder->plain_count && encoder->plain[i].begin < part.end;
         i++) {
        Span span = encoder->plain[i];
        if (span.end <= part.begin)
            encoder->plain_passed = i + 1;
        else
            encoder->part_plain[count++] =
                (Span){MAX(span.begin, part.begin) - part.begin, MIN(span.end, part.end) - part.begin};
    }
    return count;
}

static bool encode_word(void *context, Str word, Error *error) {
    Encoder *encoder = context;
    const Tokenizer *tokenizer = encoder->tokenizer;
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    TokenList *out = encoder->out;
    switch (tokenizer->model) {
    case WORDS_WORDPIECE: return wordpiece_encode(&tokenizer->wordpiece, vocabulary, word, out, error);
    case WORDS_UNIGRAM:
        return unigram_encode(&tokenizer->unigram, vocabulary, &encoder->unigram, word, out, error);
    default: return bpe_encode(&tokenizer->bpe, vocabulary, &encoder->bpe, word, out, error);
    }
}

static bool encode_part(Encoder *encoder, Str whole, Span part, Error *error) {
    if (part.begin == part.end) return true;
    const Pipeline *pipeline = &encoder->tokenizer->pipeline;
    Str text = str_slice(whole, part.begin, part.end);
    size_t plain_count = clip_spans(encoder, part);
    if (!pipeline_normalize(pipeline, &encoder->pipeline, &text, encoder->part_plain, plain_count, error))
        return false;

    AddedScan scan = {&encoder->tokenizer->normalized_added, text, encoder->part_plain, plain_count};
    for (;;) {
        Span before;
        int32_t id = added_scan_next(&scan, &before);
        if (!pipeline_split(pipeline, &encoder->pipeline, str_slice(text, before.begin, before.end),
                            part.begin == 0 && before.begin == 0, encode_word, encoder, error))
            return false;
        if (id == NO_TOKEN) return true;
        if (!token_list_add(encoder->out, id, error)) return false;
    }
}

static bool encode_text(Encoder *encoder, Str text, Error *error) {
    AddedScan scan = {&encoder->tokenizer->raw_added, text, encoder->plain, encoder->plain_count};
    for (;;) {
        Span before;
        int32_t id = added_scan_next(&scan, &before);
        if (!encode_part(encoder, text, before, error)) return false;
        if (id == NO_TOKEN) return true;
        if (!token_list_add(encoder->out, id, error)) return false;
    }
}

bool tokenizer_encode(const Tokenizer *tokenizer, Str text, const Span *plain, size_t plain_count,
                      TokenList *out, Error *error) {
    size_t valid = utf8_valid_size(text);
    if (valid != text.size) return fail(error, ERROR_INVALID_ARGUMENT, "invalid UTF-8 at byte %zu", valid);

    size_t old_count = out->count;
    Encoder encoder = {tokenizer, out};
    bool ok = copy_spans(&encoder, text, plain, plain_count, error) && encode_text(&encoder, text, error);
    if (!ok) out->count = old_count;
    mem_free(encoder.plain);
    pipeline_scratch_free(&encoder.pipeline);
    bpe_scratch_free(&encoder.bpe);
    unigram_scratch_free(&encoder.unigram);
    return ok;
}
