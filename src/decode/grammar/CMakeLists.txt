weir_layer(grammar
    SOURCES automaton.c chars.c conjunction.c formats.c intern.c keywords.c literals.c matcher.c number.c
            object.c reach.c regex.c rules.c schema.c states.c subschemas.c syntax.c
            threads.c trie.c validate.c
    USES weir_tokenizer)
