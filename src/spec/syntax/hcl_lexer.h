/* A lexer for the literal subset of HCL 1 and HCL 2. No error quotes the file, since the text near
 * a syntax error may be a secret. */
#pragma once
#include "spec/syntax/document.h"

/* The kind of a punctuation token is its character. */
enum hcl_token_kind { TOKEN_END = 256, TOKEN_WORD, TOKEN_STRING };

struct hcl_lexer {
    struct document *document;
    const char *cursor; /* into a NUL-terminated copy with LF line endings */
    unsigned line;
    struct {
        int kind;
        unsigned line;
        char *text; /* of a word or a string; the document owns it */
    } token;
};

/* Returns a lexer that is positioned before the first token. */
struct hcl_lexer hcl_lexer_create(struct document *document);
[[nodiscard]] int hcl_lexer_advance(struct hcl_lexer *lexer, struct error *err);
