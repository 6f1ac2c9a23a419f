# Questions in SQuAD's layout: zsg eval --tasks examples/reading.yaml
note: model-labelled
data: reading.jsonl
answers: answers.text
templates:
  plain: "{{ context }}\nQuestion: {{ question }}\nAnswer:"
  asked: "Read this and answer in a few words.\n{{ context }}\n{{ question }}"
