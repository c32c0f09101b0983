// The containers and shapes in which data sets come.

#include <sys/stat.h>

#include <random>
#include <thread>

#include "compressed.hpp"
#include "data/row_shape.hpp"
#include "io/refusal.hpp"
#include "rows_of.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

DataOptions with_columns(std::string_view columns) {
  DataOptions options = with_tokenizer(64);
  options.text.columns = Columns::parse(columns);
  return options;
}

TokenBatch batch_in(const std::string& name, const std::string& bytes, const DataOptions& options = with_columns("")) {
  const ScratchFolder folder;
  return everything(TokenData::open(folder.write(name, bytes), options));
}

std::string refusal_in(const std::string& name, const std::string& bytes, std::string_view columns = "") {
  return refusal([&] { batch_in(name, bytes, with_columns(columns)); });
}

TokenBatch batch_from_pipe(const std::string& bytes) {
  const ScratchFolder folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  const std::jthread writer([&] { folder.write("pipe", bytes); });
  return everything(TokenData::open(folder / "pipe", with_columns("")));
}

TEST_CASE("One data set gives the same ids and marks in every format, under any name and from a pipe") {
  const TokenData clean = TokenData::open("data/formats/chats.jsonl", with_columns(""));
  Ids scored = everything(clean).targets;
  std::erase(scored, ignored_target);
  CHECK(small_tokenizer().decode(scored) == "blue; or 語<|im_end|>\"two\"<|im_end|>2<|im_end|>é\n\n🙂 <|im_end|>");
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator("data/formats")) {
    const std::filesystem::path& file = entry.path();
    INFO(file);
    ++files;
    const bool is_parquet = file.extension() == ".parquet";
    if (is_parquet && (!TESSERA_WITH_PARQUET || file.stem() == "refused")) {
      CHECK_THAT(refusal([&] { TokenData::open(file, with_columns("")); }),
                 says(TESSERA_WITH_PARQUET ? "more than 500 times its size" : "built without Arrow's Parquet library"));
      continue;
    }
    const TokenData data = TokenData::open(file, with_columns(""));
    CHECK(everything(data) == everything(clean));
    CHECK((data.fingerprint() == clean.fingerprint() && data.counts().examples == 4));
    const std::string bytes = read_bytes(file);
    CHECK(batch_in("download", bytes) == everything(clean));
    if (is_parquet) {
      CHECK_THAT(refusal_in("a.parquet", bytes.substr(0, bytes.size() - 9)), says("cannot be read as Parquet"));
    } else {
      CHECK(batch_from_pipe(bytes) == everything(clean));
    }
  }
  CHECK(files == 22);
}

TEST_CASE("However a table or an array is saved, it gives the clean file's rows") {
  const std::string first = R"({"prompt": "a, b", "completion": "c\n\"d\""})",
                    second = R"({"prompt": "e", "completion": "5"})";
  const std::string cell = "\"c\n\"\"d\"\"\"", rows = "\"a, b\"," + cell + "\ne,5\n",
                    table = "prompt,completion\n" + rows;
  const TokenBatch clean = batch_in("a.jsonl", first + "\n" + second);
  const Files files{
      {"a.csv", table},
      {"a.CSV", "\xEF\xBB\xBF\"prompt\",\"completion\"\r\n\"a, b\",\"c\r\n\"\"d\"\"\"\r\n\r\n,\r\ne,5"},
      {"a.csv", "sep=;\nPrompt;COMPLETION \na, b;" + cell + "\ne;5\n"},
      {"a.csv", "completion|id|prompt\n" + cell + "|1|a, b\n5||e\n"},
      {"a.csv", "prompt\tcompletion\na, b\t" + cell + "\ne\t5\n"},
      {"a.csv", "prompt, completion\n\"a, b\", " + cell + "\ne, 5\n"},
      {"a.csv", "Text\nHelp desk, May 2024\n" + table},
      {"a.csv", ",prompt,completion,,\n0,\"a, b\"," + cell + ",,\n1,e,5\n"},
      {"a.csv", "prompt,completion\n\"a, b\"," + cell + "\n\xEF\xBB\xBFprompt,completion\ne,5\n"},
      {"export", "Help desk\n\n" + table},
      {"a.json", "[" + first + "," + second + "]"},
      {"a.jsonl", "\xEF\xBB\xBF\r\n[\r\n" + first + "\r\n]\r\n[]\r\n[" + second + ", {\"prompt\": null}]\r\n"},
      {"a.json", "{\n" + first.substr(1) + "\n{\n  \"Prompt\": \"e\",\n  \"Completion\": 5\n}\n"},
      {"a.gz", gzipped(table.substr(0, 25)) + gzipped("") + gzipped(table.substr(25))},
      {"a.csv.zst", zstd_frame(table.substr(0, 25)) + zstd_frame(table.substr(25))},
      {"a.csv.gz", table}};
  for (const auto& [name, bytes] : files) {
    INFO(bytes);
    CHECK(batch_in(name, bytes) == clean);
  }
  CHECK(batch_in("a.tsv", "id\ttext\n1\t\"Yes,\" he said\n2\t\n") ==
        batch_in("a.json", R"({"text": "\"Yes,\" he said"})"));
  CHECK(batch_in("a.csv", "text\na, b; c\n") == batch_in("a.json", R"({"text": "a, b; c"})"));
  CHECK(batch_in("a.csv", "text\na, text\nb\n") == batch_in("a.json", R"([{"text": "a, text"}, {"text": "b"}])"));
}

TEST_CASE("Random texts come back from tables and arrays that span many blocks") {
  std::mt19937 random(2);
  const std::vector<std::string> pieces{"a", " ", ",", ";", "\t", "\n", "\"", "\\", "]", "}", "{", "語", "text"};
  std::string lines, array, table = "id;text\n";
  for (int row = 0; row < 600; ++row) {
    std::string text = "x", cell = "x";
    for (std::size_t count = row == 300 ? 250'000 : random() % 400; count > 0; --count) {
      const std::string& piece = pieces[random() % pieces.size()];
      text += piece;
      cell += piece == "\"" ? "\"\"" : piece;
    }
    const std::string object = "{\"text\": " + Json::string(text).dump() + "}";
    lines += object + "\n";
    array += (row == 0 ? "[" : ",") + object;
    table += std::to_string(row) + ";\"" + cell + "\"\n";
  }
  const ScratchFolder folder;
  const auto fingerprint_of = [&](const char* name, const std::string& bytes) {
    return TokenData::open(folder.write(name, bytes), {256}).fingerprint();
  };
  const std::uint64_t clean = fingerprint_of("a.jsonl", lines);
  CHECK(fingerprint_of("a.json.zst", zstd_frame(array + "]")) == clean);
  CHECK(fingerprint_of("a.csv.gz", gzipped(table)) == clean);
}

TEST_CASE("Columns can be named, and Alpaca's and ShareGPT's extras reach the chat") {
  const TokenBatch pair = batch_in("a.jsonl", R"({"prompt": "a\n\nb", "completion": "c"})");
  CHECK(batch_in("a.csv", "Q,Context,A,text\na,b,c,d\n", with_columns("prompt=q,input=context,completion=a")) == pair);
  CHECK(batch_in("a", "instruction,input,response\na,b,c\n", with_columns("completion=response")) == pair);
  CHECK(batch_in("a.csv",
                 "prompt,completion\n\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"a\\n\\nb\"\"}]\",c\n") ==
        pair);
  const std::string both = R"({"instruction": "a", "input": "b", "output": "c", "text": "d"})";
  CHECK_THAT(refusal_in("a.json", both),
             says("give --columns prompt=instruction,completion=output or --columns text=text"));
  CHECK(batch_in("a.json", both, with_columns("prompt=instruction,completion=output")) == pair);
  CHECK(batch_in("a.json", both, with_columns("text")) == batch_in("a.json", R"({"text": "d", "conversation": 7})"));

  CHECK(batch_in("a.json", R"({"instruction": "c", "output": "d", "history": [["a", "b"]]})") ==
        batch_in("a.json", R"({"conversations": [{"from": "Human", "value": "a"}, {"from": "gpt", "value": "b"},)"
                           R"({"from": "user", "value": "c"}, {"from": "assistant", "value": "d"}]})"));
  const auto shaped = [](const char* row, const char* columns) {
    return detail::shape_row(Json::parse(row, ""), Columns::parse(columns), false, "").row.dump();
  };
  CHECK(
      shaped(R"({"Rules": "s", "id": 1, "chat": [{"from": "function_call", "value": "{\"name\": \"f\"}", "weight": 0},)"
             R"({"from": "observation", "value": "o"}]})",
             "messages=chat,system=rules") ==
      R"({"messages":[{"weight":0,"role":"assistant","tool_calls":[{"type":"function","function":{"name":"f"}}],)"
      R"("content":""},{"role":"tool","content":"o"}],"system":"s","id":1})");

  CHECK_THAT(refusal_in("a.json", both, "text=body"), says(R"(asks for "body", and this has "instruction")"));
  CHECK_THAT(refusal_in("a.csv", "q,a,context\n1,2,3", "prompt=q,completion=a,input=contxt"),
             says("did you mean 'context'"));
  for (const auto& item : Files{{"promt=q", "did you mean 'prompt'"},
                                {"text=a,prompt=b", "only one of"},
                                {"text=", "names no column"},
                                {"text=a,text=b", "twice"}})
    CHECK_THAT(refusal([&] { Columns::parse(item.first); }), says(item.second));
}

TEST_CASE("A file that is broken, or structured in an unknown way, is refused with the place and the cause") {
  const std::string header = "prompt,completion\n\"a\nb\",c\n", row = "{\"text\": \"a\"}", packed = gzipped(row);
  const std::string cases[][3] = {
      {"a.csv", "Title\nquestion;answer\na;b\n", R"(this has "question", "answer". Name other columns)"},
      {"data", "question\tanswer\na\tb\nc\td\n", R"(this has "question", "answer")"},
      {"a.csv", "type,body\ntext,a\ntext,b\n", R"(this has "type", "body")"},
      {"a.csv", "a b c,d\n", "needs a header"},
      {"a.csv", "text,text\na,b\n", "two columns named"},
      {"a.csv", "TEXT,Text\na,b\n", R"(line 2: has both "TEXT" and "Text")"},
      {"a.csv", "prompt,completion\n", "has no row"},
      {"a.csv", header + "d,e,f\n", "line 4: the header has 2 cells, and this row has 3"},
      {"a.csv", header + "d\ne,f\n", "line 4: the header has 2 cells, and this row has 1"},
      {"a.csv", header + "d,\"e\nf,g\n", "line 4: cell 2 opens a quote that is never closed"},
      {"a.csv", header + "\"d \"e\"\",f\n", "line 4: cell 1 goes on after its closing quote"},
      {"a.csv", header + "d,caf\xE9\n", "line 4 is not UTF-8"},
      {"a.csv", header + "d,caf\xC3", "may be truncated"},
      {"a.csv", header + std::string(20'000, ','), "more than 16384 cells"},
      {"a.csv", "messages\n\"[{'role': 'user'}]\"\n", "json.dumps"},
      {"a.json", "[\n" + row + ",\n" + row, "ends after row 2 without the array's ']'"},
      {"a.json", "[\n" + row + "\n" + row + "]", "line 3: not valid JSON: a comma is missing after row 1"},
      {"a.json", "[\n" + row + ",\n{\n\"text\" 1}]", "line 3, row 2: not valid JSON: parse error at line 4"},
      {"a.json", "[" + row + "] x", "has more after"},
      {"a", R"(["a", "b"])", R"(row 1: is "a", not an object)"},
      {"a", R"({"data": [{"text": "a"}]})", R"(this has "data")"},
      {"a", "{'text': 'a'}", "not valid JSON"},
      {"a.txt", row, "is named as prose but holds JSON; give --format json"},
      {"a.txt", "prompt\tcompletion\na\tb\n", "holds a table; give --format csv"},
      {"a.yaml", "- text: a", "are not read as rows"},
      {"a.arrow", "\xFF\xFF\xFF\xFF", "is an Arrow table"},
      {"a.gz", packed.substr(0, packed.size() - 1), "is truncated"},
      {"a.gz", packed + "rest", "gzip data is damaged"},
      {"a.zst", zstd_frame(row).substr(0, 12), "is truncated"},
      {"a.zst", zstd_frame(row) + "the rest", "zstd data is damaged"},
      {"a.npy.gz", gzipped(read_bytes("data/models/qwen3/tokens.npy")), "save it as a plain file"}};
  for (const auto& item : cases) CHECK_THAT(refusal_in(item[0], item[1]), says(item[0] + ": ") && says(item[2]));
}

TEST_CASE("A cell that says text is not taken for the header") {
  for (const char* table :
       {"timestamp,message_type,message body (raw)\n1,text,hello there\n2,text,how are you\n3,image,a.png\n",
        "Category,Question:,Answer:\ntext,How,So\nimage,Why,Because\n", "What is x?,text\nWhat is y?,image\n",
        "Kind?,Body!\ntext,a\nimage,b\n", "kind,body\ntext, a\nimage, b\n", "7,text\n8,image\n",
        "kind,body\n\ntext,a\n\ntext,b\n", "q,a\nb,\"c\ntext\nd\"\n"}) {
    INFO(table);
    CHECK_THAT(refusal_in("a.csv", table), says("needs a header"));
  }
  CHECK_THAT(refusal_in("a", "Is it kind?,text\nno,a\n"), says("1 names a column but looks like a row"));
  const TokenBatch clean = batch_in("a.json", R"({"text": "a"})");
  CHECK(batch_in("a.csv", "Is it kind?,text\nno,a\n", with_columns("text")) == clean);
  for (const char* table : {"Export,,\nid,text,label\n1,a,b\n", "Export,\nid,text\n1,a\n", "Unnamed: 0,text\n0,a\n",
                            "Help desk, May 2024\nid,text\n1,a\n", "Made,2024\n\nid,text\n1,a\n"})
    CHECK(batch_in("a.csv", table) == clean);
}

TEST_CASE("An untidy table or titled JSON is not taken for prose") {
  const std::string rows = "Q one?,A one.\nQ two?,A two.\nQ3?,A3.\n", lines = "{\"text\": \"a\"}\n{\"text\": \"b\"}\n";
  const std::vector<std::string> tables{"FAQ export\n\nquestion,answer\n" + rows,
                                        "Question (EN),Answer (EN)\n" + rows,
                                        "q,a\nb,c,d\n" + rows,
                                        "english, french\n" + rows + rows,
                                        "question, answer\nQ?, A.\nR?, B.\n",
                                        "Unnamed: 0,question,answer\n0,a,b\n1,c,d\n",
                                        "FAQ,,\nq,a,\nb,c,\nd,e,\n"};
  for (const std::string& table : tables) {
    INFO(table);
    CHECK_THAT(refusal_in("a.txt", table), says("holds a table"));
    CHECK_THAT(refusal_in("a.dat", table), says("Name other columns"));
  }
  for (const char* title : {"Exported rows\n", "# a\n# b\n# c\n", "Export\n\nof May\n"}) {
    for (const char* name : {"a.txt", "a"})
      CHECK_THAT(refusal_in(name, title + lines), says("holds JSON under a title"));
  }
}

TEST_CASE("A column that belongs to the example is taught, or the row is refused") {
  const auto row = [](const std::string& members, const char* columns = "") {
    return batch_in("a.json", "{" + members + "}", with_columns(columns));
  };
  const auto refused = [&](const std::string& members) { return refusal([&] { row(members); }); };
  const std::string earlier = R"({"role": "user", "content": "q1"}, {"role": "assistant", "content": "a1"})",
                    asked = earlier + R"(, {"role": "user", "content": "q2"})",
                    chat = R"("messages": [)" + asked + R"(, {"role": "assistant", "content": "a2"}])",
                    pair = R"("prompt": "q2", "completion": "a2")", history = R"(, "history": [["q1", "a1"]])";
  const TokenBatch whole = row(chat);
  CHECK(row(R"("query": "q2", "response": "a2")" + history, "prompt=query,completion=response") == whole);
  CHECK(batch_in("a.csv", "prompt,completion,history\nq2,a2,\"[[\"\"q1\"\", \"\"a1\"\"]]\"\n") == whole);
  const std::vector<std::string> spellings{
      pair + history, pair + R"(, "history": [)" + earlier + "]", R"("completion": "a2", "messages": [)" + asked + "]",
      chat + ", " + pair + history, chat + R"(, "instruction": "q2", "input": "", "output": "a2\n")"};
  for (const std::string& members : spellings) {
    INFO(members);
    CHECK(row(members) == whole);
  }
  CHECK(row(pair + R"(, "instruction": "q", "input": "2", "output": "a2", "history": [])") == row(pair));
  CHECK(row(pair + R"(, "system_prompt": "s")") == row(pair + R"(, "system": "s")"));
  CHECK(row(pair + R"(, "input": "x", "history": "flu")", "prompt,completion") == row(pair));
  CHECK_THAT(refused(pair + R"(, "input": "x")"), says("prompt=prompt,completion=completion,input=input to add it"));
  CHECK_THAT(refused(R"("instruction": "q", "context": "x", "output": "a")"), says(R"(has "context" beside)"));
  CHECK_THAT(refused(pair + R"(, "history": "flu")"), says("not a list of pairs"));
  for (const char* more : {R"(, "completion": "x")", R"(, "history": [["x", "y"]])",
                           R"(, "prompt": "x", "completion": "a2")", R"(, "instruction": "q2", "output": "x")"}) {
    CHECK_THAT(refused(chat + more), says("not clear what to train on; give --columns messages=messages"));
    CHECK(row(chat + more, "messages") == whole);
  }
}

TEST_CASE("Empty strings in JSON are read as empty cells are") {
  const ScratchFolder folder;
  const std::string lines = R"([{"prompt": "q", "completion": ""}, {"prompt": "", "completion": ""},)"
                            R"({"prompt": "", "completion": "cd"}, {"prompt": "a", "completion": "b"}])";
  for (DataOptions options : {with_columns(""), DataOptions{.vocabulary = 256, .pack = false}}) {
    options.text.max_left_out = 1;
    const TokenData json = TokenData::open(folder.write("a.json", lines), options);
    const TokenData table = TokenData::open(folder.write("a.csv", "prompt,completion\nq,\n,\n,cd\na,b\n"), options);
    CHECK(everything(json) == everything(table));
    CHECK(json.counts().without_reply.count == table.counts().without_reply.count);
    CHECK_THAT(json.counts().without_reply.instance, says(R"(row 1: its "completion" is empty)"));
    CHECK(json.counts().without_reply.count == (options.text.chat_format ? 2 : 1));
    if (!options.text.chat_format) CHECK(rows_of(json) == Rows{"c d", "a b"});
  }
}

TEST_CASE("Prose stays prose, and a format that is given wins") {
  const auto as_prose = [](const std::string& text) {
    return everything(TokenData::from_ids(small_tokenizer().encode(text), with_columns("")));
  };
  for (const char* text :
       {"[1] A note\n", "{{Infobox}}\n", "Text\nof a book\n", "Messages\n\nfrom afar\n",
        "Well, then\nso, it is\nand, so on\n", "int a;\nint b;\nint c;\n", "Dear all,\nthanks,\nBob,\n",
        "Sizes\n\nid | size\n--|--\na | 1\nb | 2\n", "NAME\n\tls\n\tlists\n\tfiles\n", "f(a,b)\nf(c,d)\nf(e,f)\n",
        "```json\n{\"a\": 1}\n{\"a\": 2}\n```\n", ".. |A| replace:: a\n.. |B| replace:: b\n.. |C| replace:: c\n",
        "Send\n{\"a\": 1}\nand wait.\n"})
    CHECK(batch_in("notes", text) == as_prose(text));
  const std::string row = R"({"text": "a b"})";
  DataOptions options = with_columns("");
  options.text.format = TextFormat::text;
  CHECK(batch_in("a.json", row, options) == as_prose(row));
  options.text.format = TextFormat::json;
  CHECK(batch_in("a.txt", row, options) == batch_in("a.json", row));
}

TEST_CASE("A file that expands beyond the limit is refused before any of it is tokenized") {
  const ScratchFolder folder;
  const std::string part = (GENERATE(true, false) ? gzipped : zstd_frame)(std::string(4 << 20, ' '));
  std::string bytes;
  for (int i = 0; i < 250; ++i) bytes += part;
  int parts_taken = 0;
  CHECK_THAT(refusal([&] { tokenize_files({folder.write("a.txt", bytes)}, {}, [&](auto /*ids*/) { ++parts_taken; }); }),
             says("a.txt: expands to more than 500 times its size"));
  CHECK(parts_taken == 0);
}

TEST_CASE("A folder gives its data files in order, and never mixes a test set in") {
  const ScratchFolder folder;
  CHECK_THAT(refusal([&] { DataSource::parse(folder.path()); }), says("without any data file"));
  for (const char* inner : {"b", ".cache", "run", "run/checkpoints"}) std::filesystem::create_directory(folder / inner);
  for (const char* name : {"README.md", ".cache/a.jsonl", "dataset_info.json", "run/config.json", "load.py"})
    folder.write(name, "xy");
  CHECK(DataSource::parse(folder.path()).files == std::vector{folder / "load.py"});
  folder.write("c.tsv", "text\nef");
  folder.write("b/train-0.csv.gz", gzipped("text\ncd"));
  folder.write("a.jsonl", R"({"text": "ab"})");
  CHECK(rows_of(TokenData::open(folder.path(), {.vocabulary = 256, .pack = false})) == Rows{"a b", "c d", "e f"});
  const DataSource source = DataSource::parse(folder.path().string() + ":2");
  CHECK((source.weight == 2 && source.files.size() == 3 && source.passed_over.size() == 4));
  folder.write("b/test-0.csv", "text\ngh");
  CHECK_THAT(refusal([&] { DataSource::parse(folder.path()); }),
             says("several splits, such as a.jsonl and b/test-0.csv"));
}

TEST_CASE("A folder is refused if it is not clear which of its files are the data") {
  const auto files_in = [](std::initializer_list<const char*> names) {
    const ScratchFolder folder;
    for (const char* name : names) folder.write(name, "ab");
    return DataSource::parse(folder.path()).files.size();
  };
  const std::string cases[][3] = {{"data.jsonl", "val.jsonl", "several splits"},
                                  {"test.csv", "validation.csv", "several splits"},
                                  {"train.txt", "test.txt", "several splits"},
                                  {"a.jsonl", "all.tokens", "both rows (a.jsonl) and ids (all.tokens)"},
                                  {"a.txt", "all.npy", "both prose (a.txt) and ids (all.npy)"},
                                  {"a.jsonl", "requirements.txt", "both prose (requirements.txt) and rows"},
                                  {"a.md", "meta.json", "both prose (a.md) and rows (meta.json)"},
                                  {"a.jsonl", "b.jsonl.xz", "b.jsonl.xz, which looks like data"},
                                  {"a.csv", "part-0001", "part-0001, which looks like data"}};
  for (const auto& item : cases)
    CHECK_THAT(refusal([&] { files_in({item[0].c_str(), item[1].c_str()}); }), says(item[2]));
  CHECK(files_in({"test-0.csv", "test-1.jsonl", "README_zh.md", "CHANGELOG.md", "Makefile", "plot.png"}) == 2);
  CHECK(files_in({"dev-notes.txt", "b.md", "c.py"}) == 3);

  const ScratchFolder folder;
  write_tokens({folder.write("a.txt", "ab")}, {}, folder / "all.bin");
  CHECK_THAT(refusal([&] { DataSource::parse(folder.path()); }), says("both prose (a.txt) and ids (all.bin)"));
}

}  // namespace
}  // namespace tessera::test
