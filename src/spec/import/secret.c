/* A Kubernetes Secret. No error shows its data. */
#include "spec/import/import.h"

#include "base/string_util.h"
#include "model/validate.h"

#include <openssl/evp.h>

static int decode_base64(Pair *pair, struct error *err)
{
    size_t size = strlen(pair->value);
    cleanup_free unsigned char *plain = xmalloc(size + 1);
    int length = 0, rest = 0;
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    EVP_DecodeInit(decoder);
    /* OpenSSL treats a dash as the end of the data. */
    bool valid =
        !strchr(pair->value, '-') &&
        EVP_DecodeUpdate(decoder, plain, &length, (unsigned char *)pair->value, (int)size) >= 0 &&
        EVP_DecodeFinal(decoder, plain + length, &rest) >= 0;
    EVP_ENCODE_CTX_free(decoder);
    if (!valid)
        return error_set_invalid("the value of %.128s is not base64", pair->key);
    plain[length + rest] = '\0';
    if (strlen((char *)plain) != (size_t)length + (size_t)rest || !string_is_utf8((char *)plain))
        return error_set_invalid("the value of %.128s is not text, as CSI requires", pair->key);
    field_set(&pair->value, (char *)plain);
    return 0;
}

int import_translate_secret(const struct document_value *object, struct imported_object *target,
                            struct error *err)
{
    cleanup_message Sensitive *data = MESSAGE_NEW(sensitive);
    if (import_decode_field(decode_pairs, value_get_member(object, "data"), &data->n_secrets, err) <
        0)
        return -1;
    repeated_each (Pair, pair, data, secrets)
        if (decode_base64(pair, err) < 0)
            return -1;
    if (import_decode_field(decode_pairs, value_get_member(object, "stringData"), &data->n_secrets,
                            err) < 0 ||
        validate_secrets(REPEATED(data, secrets), err) < 0)
        return -1;
    target->spec->sensitive = TAKE(data);
    return 0;
}
