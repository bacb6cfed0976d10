weir_layer(jinja
    SOURCES access.c calls.c characters.c container_methods.c containers.c evaluate.c execute.c format.c globals.c
            json_output.c lexer.c loop.c marked_string.c operators.c parse_expression.c parse_statement.c parser.c
            predicates.c print.c render.c resolve.c scalar_filters.c sequence_filters.c string_methods.c value.c vm.c
    USES weir_base m)
