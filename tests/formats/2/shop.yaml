openapi: 3.0.3
info: {title: Shop, version: "1"}
paths:
  /orders/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get: {operationId: getOrder}
    delete: {operationId: deleteOrder}
  /refunds:
    post:
      operationId: createRefund
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              properties:
                amount: {type: integer}
                customer: {type: integer, format: int64}
                currency: {type: string}
                reference: {type: string}
  /labels:
    post:
      operationId: createLabel
      requestBody: {$ref: "#/components/requestBodies/Text"}
  /notes:
    get: {operationId: listNotes}
    post:
      operationId: createNote
      requestBody: {$ref: "#/components/requestBodies/Text"}
  /keys:
    post:
      operationId: createKey
      requestBody: {$ref: "#/components/requestBodies/Text"}
  /hooks:
    post:
      operationId: createHook
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {secret: {type: string}}}
  /chat:
    post: {operationId: chat}
  /close:
    post: {operationId: closeShop}
components:
  requestBodies:
    Text:
      content:
        application/x-www-form-urlencoded:
          schema: {type: object, properties: {text: {type: string}}}
