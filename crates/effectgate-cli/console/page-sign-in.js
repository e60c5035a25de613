// The page for anyone who is not signed in.

import { button, form, submitButton } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { goToProvider, signIn } from "./session.js";
import { brand } from "./shell.js";
import { callout, explain, field } from "./widgets.js";

/** @param {unknown} [failure] Why a link or the identity provider did not work. */
export async function signInPage(failure) {
  /** @type {{oidc: boolean}} */
  const { oidc } = await get("/session");
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const byToken = form({
    body: field("Approver token", token),
    submit: submitButton("Sign in"),
    task: () => signIn({ token: token.value.trim() }),
  });
  const box = h(
    "div",
    "card",
    h("div", "", h("h1", "", "Sign in"), h("p", "lead", "Decide what your agents may do.")),
    failure !== undefined && h("div", { role: "alert" }, callout("bad", explain(failure))),
    oidc && [button("Continue with single sign-on", goToProvider), h("p", "or", "or")],
    byToken,
  );
  const hint = h(
    "p",
    "hint",
    "No token? ",
    h("code", "", "effectgate login"),
    " prints a one-time link.",
  );
  return h("main", "sign-in", brand(), box, hint);
}
