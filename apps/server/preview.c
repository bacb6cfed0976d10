#include "server/preview.h"

#include <stdio.h>

#include "base/size.h"

static const Json *take_answer(Arena *arena, char *text) {
    Error error; /* only memory can run out, and the answer then reads as empty */
    const Json *answer = text ? json_parse(arena, str_from(text), &error) : NULL;
    weir_free(text);
    return answer;
}

static uint64_t count_at(const Json *object, const char *key) {
    return (uint64_t)json_int(json_get(object, key), 0);
}

weir_status preview_fit(const char *source, const weir_model_options *how, Fit *fit) {
    Arena arena = {0};
    char *text = NULL;
    weir_status status = weir_plan(source, how, &text);
    const Json *plan = take_answer(&arena, text), *routes = json_get(plan, "routes");
    uint64_t budget = count_at(plan, "ram_budget_bytes");
    *fit = (Fit){false, count_at(plan, "max_context"), budget - MIN(count_at(plan, "ram_bytes"), budget)};
    for (size_t i = 0; i < json_length(routes); i++) {
        const Json *route = json_at(routes, i);
        if (str_equal(json_str(json_get(route, "route")), json_str(json_get(plan, "route")))) break;
        fit->cramped |= str_is(json_str(json_get(route, "code")), "BUDGET_TOO_SMALL");
    }
    arena_free(&arena);
    return status;
}

weir_status preview_card(const char *source, const weir_model_options *how, Card *card) {
    weir_model_options light = {sizeof light,
                                how->store,
                                how->file,
                                .chat_template = how->chat_template,
                                .mmproj = how->mmproj,
                                .tokenizer_only = true};
    weir_model *model;
    weir_status status = weir_model_open(source, &light, &model); /* which also downloads it */
    if (status != WEIR_OK) return status;
    card->has_vision = weir_model_get_info(model)->has_vision;
    card->has_video = weir_model_get_info(model)->has_video;
    card->has_audio = weir_model_get_info(model)->has_audio;
    card->has_tools = weir_model_get_info(model)->has_tools;
    card->has_reasoning = weir_model_get_info(model)->has_reasoning;
    weir_model_close(model);

    Arena arena = {0};
    char *text = NULL;
    status = weir_describe(source, &light, &text);
    const Json *facts = take_answer(&arena, text), *main_type = json_at(json_get(facts, "types"), 0);
    snprintf(card->architecture, sizeof card->architecture, "%.*s",
             STR_ARG(json_str(json_get(facts, "architecture"))));
    snprintf(card->format, sizeof card->format, "%.*s", STR_ARG(json_str(json_get(main_type, "type"))));
    card->is_gguf = str_is(json_str(json_get(facts, "format")), "gguf");
    card->embeds = str_is(json_str(json_get(facts, "task")), "feature-extraction");
    card->parameters = count_at(facts, "parameters");
    card->file_bytes = count_at(facts, "bytes");
    arena_free(&arena);
    return status;
}
