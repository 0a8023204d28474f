name: lint
on:
  pull_request:
  push: {branches: [main]}
permissions: {contents: read}
jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      # Toolcrib is on no package index. Point this at your copy, at the version that your cluster runs.
      - run: pip install "toolcrib @ git+https://git.example.com/platform/toolcrib.git@v0.2.0"
      # The files, for faults by line. Then what will be applied, for a policy left out of kustomization.yaml.
      - name: Lint
        shell: bash
        run: |
          toolcrib lint --strict tools
          kustomize build tools | toolcrib lint --strict -
      # With --strict, a rule that no case exercises fails too.
      - name: Test
        run: toolcrib test --strict tests -f tools
