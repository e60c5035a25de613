"""A DBOS workflow on SQLite that makes a refund in one step. It runs in the peers' environment."""

# mypy: disable-error-code="import-not-found, untyped-decorator"

import os
import uuid

import httpx2
import uvicorn
from dbos import DBOS, SetWorkflowID
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

headers = {"Authorization": f"Bearer {os.environ['SHOP_TOKEN']}"}
shop = httpx2.Client(base_url=os.environ["SHOP_URL"], headers=headers, timeout=30)
DBOS(config={"name": "shop", "system_database_url": "sqlite:///dbos.db", "log_level": "WARNING"})


@DBOS.step()
def post(order: str, body: object) -> object:
    key = {"Idempotency-Key": DBOS.workflow_id}
    return shop.post(f"/refunds/{order}", json=body, headers=key).raise_for_status().json()


@DBOS.workflow()
def refund(order: str, body: object) -> object:
    return post(order, body)


async def serve(request: Request) -> JSONResponse:
    order, body = request.path_params["order"], await request.json()
    with SetWorkflowID(request.headers.get("Idempotency-Key") or str(uuid.uuid4())):
        return JSONResponse(await run_in_threadpool(refund, order, body))


DBOS.launch()
app = Starlette(routes=[Route("/refunds/{order}", serve, methods=["POST"])])
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="warning")
