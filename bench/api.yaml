openapi: 3.0.3
info: {title: Benchmark shop, version: "1"}
paths:
  /orders/{order}:
    get:
      operationId: getOrder
      parameters:
        - {name: order, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: The order}
  /refunds/{order}:
    post:
      operationId: createRefund
      parameters:
        - {name: order, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              properties:
                amount: {type: integer, minimum: 1}
      responses:
        "200": {description: The refund}
