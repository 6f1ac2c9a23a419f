# Questions in ARC's layout: zsg eval --tasks examples/science.yaml
note: model-labelled
data: science.jsonl
options: choices.text
keys: choices.label
label: answerKey
templates:
  by text: "Question: {{ question }}\nAnswer:"
  by letter:
    input: "{{ question }}\n{{ lettered_options }}\nAnswer:"
    options: letters
