"""Converts the hub's state dict to the keys of Meta's checkpoints."""

import re

# Applied in order to each key.
KEY_SUBSTITUTIONS = [
    (r"^no_memory_embedding", "no_mem_embed"),
    (r"^no_memory_positional_encoding", "no_mem_pos_enc"),
    (r"^memory_temporal_positional_encoding", "maskmem_tpos_enc"),
    (r"^no_object_pointer", "no_obj_ptr"),
    (r"^occlusion_spatial_embedding_parameter", "no_obj_embed_spatial"),
    (r"^temporal_positional_encoding_projection_layer", "obj_ptr_tpos_proj"),
    (r"^object_pointer_proj", "obj_ptr_proj"),
    (r"^vision_encoder.backbone", "image_encoder.trunk"),
    (r"^vision_encoder.neck.convs.(\d)", r"image_encoder.neck.convs.\1.conv"),
    (r"patch_embed.projection", "patch_embed.proj"),
    (r"^(prompt_encoder|mask_decoder)", r"sam_\1"),
    (r"shared_embedding.positional_embedding", "pe_layer.positional_encoding_gaussian_matrix"),
    (r"mask_embed.conv(\d)", lambda m: f"mask_downscaling.{3 * int(m[1]) - 3}"),
    (r"mask_embed.layer_norm(\d)", lambda m: f"mask_downscaling.{3 * int(m[1]) - 2}"),
    (r"upscale_conv(\d)", lambda m: f"output_upscaling.{3 * int(m[1]) - 3}"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"downsampler.layers.(\d).conv", lambda m: f"downsampler.encoder.{3 * int(m[1])}"),
    (r"downsampler.layers.(\d).layer_norm", lambda m: f"downsampler.encoder.{3 * int(m[1]) + 1}"),
    (r"downsampler.final_conv", "downsampler.encoder.12"),
    (r"feature_projection", "pix_feat_proj"),
    (r"memory_encoder.projection", "memory_encoder.out_proj"),
    (r"memory_fuser", "fuser"),
    (r"depthwise_conv", "dwconv"),
    (r"pointwise_conv", "pwconv"),
    (r"\.scale$", ".gamma"),
    (r"layer_norm", "norm"),
    (r"\.o_proj", ".out_proj"),
    (r"\.mlp.proj_out", ".mlp.layers.1"),
    (r"(head|mlps.\d|ptr_proj).layers.0", r"\1.layers.1"),
    (r"proj_out", "layers.2"),
    (r"proj_in", "layers.0"),
]


def convert_to_meta_weights(hub_weights):
    weights = {}
    for name, tensor in hub_weights.items():
        for pattern, replacement in KEY_SUBSTITUTIONS:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    del weights["shared_image_embedding.positional_embedding"]
    for label, embedding in enumerate(weights.pop("sam_prompt_encoder.point_embed.weight")):
        weights[f"sam_prompt_encoder.point_embeddings.{label}.weight"] = embedding[None]
    return weights
