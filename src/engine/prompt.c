/* A conversation as the rows that a model reads. */
#include "engine/engine.h"

bool model_prompt(const weir_model *model, const weir_conversation *conversation, bool whole, Prompt *prompt,
                  Scene *scene, Error *error) {
    const Conversation *c = &conversation->conversation;
    *prompt = (Prompt){0};
    *scene = (Scene){0};
    return vision_accepts(model->vision, c, error) &&
           (whole ? voice_prompt : voice_prefix)(&model->voice, conversation, prompt, error) &&
           (!conversation_first_attachment(c) ||
            scene_compose(model->vision, c, whole, prompt, scene, error));
}
