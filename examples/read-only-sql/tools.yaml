apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: database-query}
spec:
  description: Run one SQLite SELECT on products(id, name, price) and orders(id, product_id, quantity).
  requiredPolicies: [database-rules]
  builtin: {function: database_query}
  parameters:
    type: object
    properties:
      sql: {type: string}
      page: {type: integer, minimum: 1, maximum: 10000, default: 1}
      page_size: {type: integer, minimum: 1, maximum: 100, default: 20}
    required: [sql]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: database-rules}
spec:
  tools: {names: [database_query]}
  rules:
    - action: Deny
      when: "!sql(args.sql, 'sqlite').readOnly"
      message: Only one SELECT is allowed.
    - action: Deny
      when: >-
        sql(args.sql, 'sqlite').readOnly &&
        !sql(args.sql, 'sqlite').tables.all(t, t in ['products', 'orders'])
      message: Only products and orders may be read.
---
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata: {name: fetch}
spec:
  description: Get the start of a page from https://docs.python.org or https://www.sqlite.org.
  requiredPolicies: [fetch-rules]
  builtin: {function: fetch}
  parameters:
    type: object
    properties:
      url: {type: string}
    required: [url]
    additionalProperties: false
---
apiVersion: toolcrib.dev/v1alpha1
kind: ToolPolicy
metadata: {name: fetch-rules}
spec:
  tools: {names: [fetch]}
  rules:
    - action: Deny
      when: >-
        !(url(args.url).scheme == 'https' && url(args.url).port == 443 &&
        url(args.url).host in ['docs.python.org', 'www.sqlite.org'])
      message: That site is not on the allow-list.
