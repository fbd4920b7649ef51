package serrate;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.StringJoiner;

/** A classifier with random weights. A pair is read just as the text "first sep second" is. */
final class TinyBert {
  static final int WIDTH = 32;
  static final String SMILE = TokenizerTest.SMILE;
  private static final String LAYER = "bert.encoder.layer.0.";

  private TinyBert() {}

  static void write(Path folder) throws IOException {
    String config = "{'model_type':'bert','architectures':['BertForSequenceClassification'],'vocab_size':8,"
        + "'max_position_embeddings':8,'type_vocab_size':8,'hidden_size':32,'intermediate_size':32,"
        + "'num_hidden_layers':1,'num_attention_heads':1,'id2label':{'0':'no','1':'" + SMILE + "'}}";
    Files.write(folder.resolve("config.json"), json(config));
    Files.write(folder.resolve("tokenizer.json"), json(TokenizerTest.JSON.replace("</s>", "sep")));
    Files.write(folder.resolve("tokenizer_config.json"), json("{'model_input_names':['input_ids']}"));
    var header = new StringJoiner(",", "{", "}");
    int bytes = 0;
    for (var weight : shapes().entrySet()) {
      int end = bytes + weight.getValue().stream().reduce(Float.BYTES, Math::multiplyExact);
      header.add("'" + weight.getKey() + "':{'dtype':'F32','shape':" + weight.getValue()
          + ",'data_offsets':" + List.of(bytes, end) + "}");
      bytes = end;
    }
    var file = ByteBuffer.allocate(Long.BYTES + header.length() + bytes).order(ByteOrder.LITTLE_ENDIAN);
    file.putLong(header.length()).put(json(header.toString()));
    new Random(1).doubles(bytes / Float.BYTES, -0.5, 0.5).forEach(value -> file.putFloat((float) value));
    Files.write(folder.resolve("model.safetensors"), file.array());
  }

  private static Map<String, List<Integer>> shapes() {
    Map<String, List<Integer>> modules = new LinkedHashMap<>();
    for (String name : List.of("attention.self.query", "attention.self.key", "attention.self.value",
             "attention.output.dense", "intermediate.dense", "output.dense")) {
      modules.put(LAYER + name, List.of(WIDTH, WIDTH));
    }
    for (String name : List.of("bert.embeddings.", LAYER + "attention.output.", LAYER + "output.")) {
      modules.put(name + "LayerNorm", List.of(WIDTH));
    }
    modules.put("bert.pooler.dense", List.of(WIDTH, WIDTH));
    modules.put("classifier", List.of(2, WIDTH));
    Map<String, List<Integer>> shapes = new LinkedHashMap<>();
    modules.forEach((name, shape) -> shapes.put(name + ".weight", shape));
    modules.forEach((name, shape) -> shapes.put(name + ".bias", shape.subList(0, 1)));
    for (String name : List.of("word", "position", "token_type")) {
      shapes.put("bert.embeddings." + name + "_embeddings.weight", List.of(8, WIDTH));
    }
    return shapes;
  }

  private static byte[] json(String text) {
    return text.replace('\'', '"').getBytes(StandardCharsets.UTF_8);
  }
}
