openapi: 3.1.0
info: {title: Shop, version: "1"}
paths:
  /orders/{id}:
    get:
      operationId: getOrder
      summary: Get an order
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
  /refunds:
    get:
      operationId: listRefunds
      summary: List the refunds that have been paid
    post:
      operationId: createRefund
      summary: Refund an order
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [order, amount]
              properties:
                order: {type: string}
                amount: {type: integer, minimum: 1, description: In cents}
