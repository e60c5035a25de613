openapi: 3.1.0
info: {title: Shop, version: "1"}
paths:
  /refunds:
    get:
      operationId: listRefunds
      parameters:
        - {name: order, in: query, required: true, schema: {type: string}}
      responses:
        "200": {description: The order's refunds}
    post:
      operationId: createRefund
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [order, amount]
              properties:
                order: {type: string}
                amount: {type: integer}
                reference: {type: string}
      responses:
        "201": {description: The refund}
