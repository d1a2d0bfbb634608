// The rules that scripts/lint-js applies.
module.exports = [
  require("@eslint/js").configs.recommended,
  { languageOptions: { sourceType: "script", globals: require("globals").browser }, rules: { eqeqeq: "error" } },
];
