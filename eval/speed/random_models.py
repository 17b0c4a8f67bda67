"""The two real architectures with random weights, and a small tokenizer with their real special tokens."""

from importlib.resources import files

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CORPUS = """Think briefly, then either zoom in with "Look at frame N: label [x1,y1,x2,y2]" on a grid, or end with
Answer: Which digit is on the red green blue yellow purple white disc? Where is Frame Object Now I know. I must guess.
You are a helpful assistant. User: Assistant: user system Find, by object number or none Answer now."""

TEXT = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"num_key_value_heads": 2, "max_position_embeddings": 8192, "initializer_range": 0.1, "bos_token_id": None}


def _tokenizer(specials, **names):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        [CORPUS], trainers.BpeTrainer(vocab_size=450, initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens(specials)
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names)


def _template(name):
    return (files("trl") / "chat_templates" / name).read_text()


QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "num_attention_heads": 28}
QWEN_7B |= {
    "num_key_value_heads": 4,
    "max_position_embeddings": 128000,
    "vocab_size": 152064,
    "initializer_range": 0.02,
}
QWEN_7B |= {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}}
QWEN_7B_VISION = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": 3584}
QWEN_7B_VISION |= {"fullatt_block_indexes": [7, 15, 23, 31], "initializer_range": 0.02}

# Those proportions at a size that two cores can train: 0.2B weights, with the real head widths and attention windows.
QWEN_SMALL = QWEN_7B | {"hidden_size": 896, "intermediate_size": 4736, "num_hidden_layers": 8, "vocab_size": 32000}
QWEN_SMALL |= {"num_attention_heads": 7, "num_key_value_heads": 1}
QWEN_SMALL_VISION = QWEN_7B_VISION | {"depth": 8, "hidden_size": 320, "intermediate_size": 856, "num_heads": 4}
QWEN_SMALL_VISION |= {"out_hidden_size": 896, "fullatt_block_indexes": [7]}


def _qwen(text_shape=(), vision_shape=()):
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
    tokenizer = _tokenizer(
        [*specials, "<|image_pad|>", "<|video_pad|>"], eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    processor = hf.Qwen2_5_VLProcessor(
        image_processor=hf.Qwen2VLImageProcessor(),
        video_processor=hf.Qwen2VLVideoProcessor(),
        tokenizer=tokenizer,
        chat_template=_template("qwen2_5_vl.jinja"),
    )
    token = tokenizer.convert_tokens_to_ids
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
    config = hf.Qwen2_5_VLConfig(
        # As in the real model, the vocabulary is padded past the tokenizer's.
        text_config=TEXT
        | {"vocab_size": len(tokenizer) + 9, "rope_parameters": rope, "eos_token_id": None}
        | dict(text_shape),
        vision_config=vision
        | {"fullatt_block_indexes": [1], "tokens_per_second": 2, "initializer_range": 0.1}
        | dict(vision_shape),
        image_token_id=token("<|image_pad|>"),
        video_token_id=token("<|video_pad|>"),
        vision_start_token_id=token("<|vision_start|>"),
        vision_end_token_id=token("<|vision_end|>"),
    )
    return config, processor


def _smol():
    specials = ["<|im_start|>", "<|im_end|>", "<global-img>", "<fake_token_around_image>", "<image>"]
    tokenizer = _tokenizer([*specials, "<end_of_utterance>"], eos_token="<end_of_utterance>", pad_token="<|im_end|>")
    processor = hf.SmolVLMProcessor(
        image_processor=hf.SmolVLMImageProcessor(do_image_splitting=False, max_image_size={"longest_edge": 64}),
        video_processor=hf.SmolVLMVideoProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 64}),
        tokenizer=tokenizer,
        image_seq_len=4,
        chat_template=_template("smolvlm.jinja"),
    )
    vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.SmolVLMConfig(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(tokenizer), "eos_token_id": None},
        vision_config=vision | {"image_size": 64, "patch_size": 16, "initializer_range": 0.1},
        scale_factor=2,
        tie_word_embeddings=False,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    return config, processor


SHAPES = {"qwen": _qwen, "smol": _smol}
SHAPES |= {"qwen-small": lambda: _qwen(QWEN_SMALL, QWEN_SMALL_VISION), "7b": lambda: _qwen(QWEN_7B, QWEN_7B_VISION)}


def save_random_model(shape, folder):
    torch.manual_seed(0)
    config, processor = SHAPES[shape]()
    if shape in ("7b", "qwen-small"):
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    else:
        model = hf.AutoModelForImageTextToText.from_config(config)
        # LoRA leaves the head alone, so its scale bounds how sure a trained model can be.
        model.lm_head.weight = torch.nn.Parameter(0.25 * torch.randn_like(model.lm_head.weight))
    # Real checkpoints ship settings like these. They must not reach our sampling.
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=1.05)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
