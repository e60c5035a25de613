openapi: 3.0.3
info: {title: Shop, version: "1"}
paths:
  /orders/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: getOrder
      summary: Read an order
      responses: {"200": {description: The order}}
    delete:
      operationId: deleteOrder
      summary: Delete an order
      responses: {"204": {description: Deleted}}
  /orders/search:
    post:
      operationId: searchOrders
      summary: Search the orders, and change nothing
      responses: {"200": {description: The matches}}
  /refunds:
    post:
      operationId: createRefund
      summary: Refund an order
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Refund"}
      responses:
        "201":
          description: The refund
          content:
            application/json:
              schema: {type: object, required: [id], properties: {id: {type: string}}}
  /till/start:
    post:
      operationId: startTill
      summary: Start the till
      responses: {"204": {description: Started}}
  /till/stop:
    post:
      operationId: stopTill
      summary: Stop the till
      responses: {"204": {description: Stopped}}
components:
  schemas:
    Refund:
      type: object
      additionalProperties: false
      required: [amount]
      properties:
        amount: {type: integer}
        customer: {type: integer, format: int64}
        note: {type: string}
        urgent: {type: boolean}
        tier: {type: string, nullable: true, enum: [gold, silver]}
        details: {type: object, additionalProperties: true}
