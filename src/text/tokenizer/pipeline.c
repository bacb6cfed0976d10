#include "text/tokenizer/pipeline.h"

#include "base/size.h"
#include "base/utf8.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/character_map.h"

static bool check_text(Str s, Error *error) {
    return utf8_valid_size(s) == s.size || fail(error, ERROR_BAD_MODEL, "a pattern is not valid UTF-8");
}

static bool keep_string(Pipeline *pipeline, Str *s, Error *error) {
    s->data = arena_copy(&pipeline->arena, s->size ? s->data : "", s->size);
    return s->data || fail_memory(error);
}

bool pipeline_add(Pipeline *pipeline, Stage stage, Error *error) {
    if (pipeline->count == PIPELINE_MAX_STAGES)
        return fail(error, ERROR_UNSUPPORTED, "there are too many normalizers and pre-tokenizers");
    if (!check_text(stage.pattern, error) ||
        !(stage.kind == STAGE_MAP ? character_map_check : check_text)(stage.text, error) ||
        !keep_string(pipeline, &stage.pattern, error) || !keep_string(pipeline, &stage.text, error))
        return false;
    if (stage.kind == STAGE_REPLACE || stage.kind == STAGE_FRAME || stage.kind == STAGE_SPLIT) {
        stage.regex = regex_compile(stage.pattern, stage.literal, error);
        if (!stage.regex) return false;
    }
    pipeline->stages[pipeline->count++] = stage;
    return true;
}

void pipeline_free(Pipeline *pipeline) {
    for (size_t i = 0; i < pipeline->count; i++) regex_free(pipeline->stages[i].regex);
    arena_free(&pipeline->arena);
}

bool pipeline_has(const Pipeline *pipeline, StageKind kind) {
    for (size_t i = 0; i < pipeline->count; i++)
        if (pipeline->stages[i].kind == kind) return true;
    return false;
}

Str pipeline_space_mark(const Pipeline *pipeline) {
    for (size_t i = 0; i < pipeline->count; i++) {
        const Stage *stage = &pipeline->stages[i];
        if (stage->kind == STAGE_REPLACE && str_is(stage->pattern, " ")) return stage->text;
    }
    return STR("");
}

void pipeline_scratch_free(PipelineScratch *scratch) {
    regex_scratch_free(scratch->regex);
    for (size_t i = 0; i < PIPELINE_MAX_STAGES; i++) buffer_free(&scratch->outputs[i]);
    buffer_free(&scratch->converted);
}

/* Steps from one match to the next, starting from a `match` that begins at STR_NOT_FOUND and ending with one.
 * An empty match right after another match does not count. */
static bool next_match(const Stage *stage, PipelineScratch *scratch, Str text, Span *match, Error *error) {
    if (!scratch->regex) scratch->regex = regex_scratch_new();
    if (!scratch->regex) return fail_memory(error);
    bool first = match->begin == STR_NOT_FOUND;
    size_t from = first ? 0 : match->end;
    if (from < text.size && !regex_find(stage->regex, scratch->regex, text, from, match, error)) return false;
    if (first || match->end != from) return true;
    if (from == text.size) {
        match->begin = STR_NOT_FOUND;
        return true;
    }
    utf8_next(text, &from);
    return regex_find(stage->regex, scratch->regex, text, from, match, error);
}

/* Copies `text` to `out` with some ranges replaced, from left to right. */
typedef struct Rewriter {
    Str text;
    size_t copied;
    Buffer *out;
    Span *spans;
    size_t edge_count, moved_edges; /* each span has two */
} Rewriter;

static void rewrite(Rewriter *rewriter, Span range, Str replacement) {
    Buffer *out = rewriter->out;
    buffer_add(out, str_slice(rewriter->text, rewriter->copied, range.begin));
    for (; rewriter->moved_edges < rewriter->edge_count; rewriter->moved_edges++) {
        Span *span = &rewriter->spans[rewriter->moved_edges / 2];
        bool is_end = rewriter->moved_edges % 2;
        size_t *edge = is_end ? &span->end : &span->begin;
        if (*edge >= range.end + is_end) break;
        if (*edge <= range.begin)
            *edge = out->size - (range.begin - *edge);
        else
            *edge = out->size + (is_end ? replacement.size : 0);
    }
    buffer_add(out, replacement);
    rewriter->copied = range.end;
}

static bool is_ascii(char c) {
    return (uint8_t)c < 0x80;
}

/* No normal form changes ASCII or joins it to what precedes it, so only runs of other characters are
 * converted, each with the character before it. */
static void convert(Rewriter *rewriter, UnicodeForm form, Buffer *converted) {
    Str text = rewriter->text;
    for (size_t begin = 0, end = 1; begin < text.size; begin = end++) {
        while (end < text.size && !is_ascii(text.data[end])) end++;
        if (end - begin == 1 && form != FORM_LOWERCASE) continue;
        buffer_truncate(converted, 0);
        unicode_convert(str_slice(text, begin, end), form, converted);
        Str result = buffer_str(converted);
        size_t same = 0;
        while (same < MIN(result.size, end - begin) && result.data[same] == text.data[begin + same]) same++;
        rewrite(rewriter, (Span){begin + same, end}, str_slice(result, same, result.size));
    }
    if (converted->failed) rewriter->out->failed = true;
}

static bool map_range(Rewriter *rewriter, Str map, Span range) {
    Str replacement = character_map_find(map, str_slice(rewriter->text, range.begin, range.end));
    if (replacement.data) rewrite(rewriter, range, replacement);
    return replacement.data != NULL;
}

/* As the `tokenizers` library does it: a short grapheme cluster is looked up whole, and a match of its start
 * replaces all of it. Failing that, each character is. */
static void map_characters(Rewriter *rewriter, Str map) {
    enum { LONGEST_CLUSTER = 5 };
    Str text = rewriter->text;
    for (size_t begin = 0, end; begin < text.size; begin = end) {
        end = unicode_grapheme_end(text, begin);
        if (end - begin <= LONGEST_CLUSTER && map_range(rewriter, map, (Span){begin, end})) continue;
        for (size_t next = begin; begin < end; begin = next) {
            utf8_next(text, &next);
            map_range(rewriter, map, (Span){begin, next});
        }
    }
}

static void strip(Rewriter *rewriter, int sides) {
    Str text = rewriter->text;
    if (sides & STRIP_LEFT) rewrite(rewriter, (Span){0, unicode_space_end(text, 0)}, STR(""));
    if (sides & STRIP_RIGHT)
        rewrite(rewriter, (Span){unicode_space_start(text, text.size, rewriter->copied), text.size}, STR(""));
}

static bool should_prepend(const Stage *stage, Str text, bool at_start) {
    if (stage->rule == PREPEND_ALWAYS) return true;
    return !str_starts(text, stage->text) && (at_start || stage->rule == PREPEND_IF_MISSING);
}

/* Applies any stage but a split to non-empty text, and leaves the result in `rewriter->out`. */
static bool apply(const Stage *stage, PipelineScratch *scratch, Rewriter *rewriter, bool at_start,
                  Error *error) {
    Str text = rewriter->text;
    buffer_truncate(rewriter->out, 0);
    switch (stage->kind) {
    case STAGE_CONVERT: convert(rewriter, stage->rule, &scratch->converted); break;
    case STAGE_STRIP: strip(rewriter, stage->rule); break;
    case STAGE_PREPEND:
        if (should_prepend(stage, text, at_start)) rewrite(rewriter, (Span){0, 0}, stage->text);
        break;
    case STAGE_MAP: map_characters(rewriter, stage->text); break;
    case STAGE_REPLACE:
    case STAGE_FRAME:
        for (Span match = {STR_NOT_FOUND};;) {
            if (!next_match(stage, scratch, text, &match, error)) return false;
            if (match.begin == STR_NOT_FOUND) break;
            bool framed = stage->kind == STAGE_FRAME;
            if (framed) rewrite(rewriter, (Span){match.begin, match.begin}, stage->text);
            rewrite(rewriter, framed ? (Span){match.end, match.end} : match, stage->text);
        }
        break;
    default: /* STAGE_BYTES, which is no normalizer and so has no spans to move */
        byte_level_encode(text, rewriter->out);
        return !rewriter->out->failed || fail_memory(error);
    }
    rewrite(rewriter, (Span){text.size, text.size}, STR(""));
    return !rewriter->out->failed || fail_memory(error);
}

bool pipeline_normalize(const Pipeline *pipeline, PipelineScratch *scratch, Str *text, Span *spans,
                        size_t span_count, Error *error) {
    for (size_t i = 0; i < pipeline->normalizer_count && text->size > 0; i++) {
        Rewriter rewriter = {
            .text = *text, .out = &scratch->outputs[i], .spans = spans, .edge_count = 2 * span_count};
        if (!apply(&pipeline->stages[i], scratch, &rewriter, true, error)) return false;
        *text = buffer_str(rewriter.out);
    }
    return true;
}

/* Each word goes through all later stages before the next is cut, so calls nest once for each stage. */
typedef struct Walk {
    const Pipeline *pipeline;
    PipelineScratch *scratch;
    WordSink *sink;
    void *context;
    Error *error;
} Walk;

static bool walk_from(const Walk *walk, size_t stage_at, Str text, bool at_start);

/* Gathers the matches and gaps of one text into words. */
typedef struct Splitter {
    const Walk *walk;
    size_t stage_at;
    Str text;
    bool at_start;
    Span word;
    bool ends_in_match;
} Splitter;

static bool flush_word(const Splitter *splitter, SplitRule rule) {
    if (rule == SPLIT_REMOVED && splitter->ends_in_match) return true;
    Span word = splitter->word;
    return walk_from(splitter->walk, splitter->stage_at + 1, str_slice(splitter->text, word.begin, word.end),
                     splitter->at_start && word.begin == 0);
}

static bool add_part(Splitter *splitter, const Stage *stage, size_t end, bool is_match) {
    is_match = is_match != stage->invert;
    bool was_match = splitter->ends_in_match;
    bool joins = (stage->rule == SPLIT_CONTIGUOUS && is_match == was_match) ||
                 (stage->rule == SPLIT_WITH_PREVIOUS && is_match && !was_match) ||
                 (stage->rule == SPLIT_WITH_NEXT && was_match && !is_match);
    if (!joins) {
        if (!flush_word(splitter, stage->rule)) return false;
        splitter->word.begin = splitter->word.end;
    }
    splitter->word.end = end;
    splitter->ends_in_match = is_match;
    return true;
}

static bool split(Splitter *splitter, const Stage *stage) {
    const Walk *walk = splitter->walk;
    for (Span match = {STR_NOT_FOUND};;) {
        if (!next_match(stage, walk->scratch, splitter->text, &match, walk->error)) return false;
        size_t gap_end = MIN(match.begin, splitter->text.size);
        if (gap_end > splitter->word.end && !add_part(splitter, stage, gap_end, false)) return false;
        if (match.begin == STR_NOT_FOUND) return flush_word(splitter, stage->rule);
        if (!add_part(splitter, stage, match.end, true)) return false;
    }
}

static bool walk_from(const Walk *walk, size_t stage_at, Str text, bool at_start) {
    for (; text.size > 0; stage_at++) {
        if (stage_at == walk->pipeline->count) return walk->sink(walk->context, text, walk->error);
        const Stage *stage = &walk->pipeline->stages[stage_at];
        if (stage->kind == STAGE_SPLIT) return split(&(Splitter){walk, stage_at, text, at_start}, stage);
        Rewriter rewriter = {.text = text, .out = &walk->scratch->outputs[stage_at]};
        if (!apply(stage, walk->scratch, &rewriter, at_start, walk->error)) return false;
        text = buffer_str(rewriter.out);
    }
    return true;
}

bool pipeline_split(const Pipeline *pipeline, PipelineScratch *scratch, Str text, bool at_start,
                    WordSink *sink, void *context, Error *error) {
    Walk walk = {pipeline, scratch, sink, context, error};
    return walk_from(&walk, pipeline->normalizer_count, text, at_start);
}
