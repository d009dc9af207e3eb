#include "io/keras/keras.h"

bool qs_keras_is_hdf5(struct qs_h5_reader *reader)
{
    return qs_h5_has(reader, "/", "model_config") || qs_h5_has(reader, "/", "layer_names");
}

bool qs_keras_is_zip(zip_t *zip)
{
    return zip_name_locate(zip, "config.json", 0) >= 0;
}

struct qs_graph *qs_keras_read_hdf5(G_GNUC_UNUSED struct qs_h5_reader *reader, struct qs_error *err)
{
    qs_error_set(err, "Keras models are not supported");
    return NULL;
}

struct qs_graph *qs_keras_read_zip(G_GNUC_UNUSED zip_t *zip, struct qs_error *err)
{
    return qs_keras_read_hdf5(NULL, err);
}
