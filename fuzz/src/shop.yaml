openapi: 3.0.3
servers: [{url: "https://shop.test/v1"}]
security: [{key: []}]
paths:
  /orders/{id}:
    parameters:
      - {name: id, in: path, schema: {type: string}}
    get:
      operationId: getOrder
      parameters:
        - {name: n, in: query, schema: {type: integer, minimum: 0}}
        - {name: tags, in: query, schema: &texts {type: array, items: {type: string}}}
        - {name: csv, in: query, explode: false, schema: *texts}
        - {name: meta, in: query, style: deepObject, schema: &map {type: object, additionalProperties: {type: string}}}
        - {name: h, in: header, schema: {type: string, pattern: "^.*$"}}
    post:
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: {$ref: "#/components/schemas/Order"}
            encoding: {meta: {style: deepObject}, items: {style: deepObject}}
      responses:
        "201": {links: {order: {operationId: getOrder, parameters: {id: $response.body#/id}}}}
    put:
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Order"}
  /orders/latest:
    get: {}
  /files/{id}.json/{m}:
    post:
      parameters:
        - {name: id, in: path, schema: {type: string}}
        - {name: m, in: path, style: matrix, explode: true, schema: *texts}
      requestBody:
        content:
          multipart/form-data:
            schema:
              properties: {file: {type: string, format: binary}, tags: *texts, meta: *map}
components:
  securitySchemes:
    key: {type: apiKey, in: query, name: api_key}
  schemas:
    Order:
      type: object
      properties:
        n: {anyOf: [{type: integer}, {type: string, enum: [""]}]}
        tags: *texts
        meta: *map
        items: {type: array, items: {$ref: "#/components/schemas/Order"}}
