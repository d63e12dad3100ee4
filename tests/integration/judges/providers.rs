//! What holds for every provider.

use serde_json::Value;

use super::apis::{self, Api, Ending, Format};
use super::server::{Response, Server};
use super::{KEY, Project, answers};

const VERDICT: &str = r#"{"reason": "Très bien.", "pass": true}"#;

/// A server of `api` that takes no format better than `best`.
fn serve(api: &Api, best: Format, ending: Ending) -> (Server, Project) {
    let (check, respond) = (api.check, api.respond);
    let server = Server::start(move |request| match check(request) {
        Ok(Format::Schema) if best > Format::Schema => {
            Response::error(400, "This model takes no JSON schema.")
        }
        Ok(Format::Tool) if best > Format::Tool => {
            Response::error(400, "Forced tool choice is not supported.")
        }
        Ok(Format::Text) => {
            Response::ok(respond(Format::Text, &format!("Sure!\n```json\n{VERDICT}\n```"), ending))
        }
        Ok(format) => Response::ok(respond(format, VERDICT, ending)),
        Err(rejection) => rejection,
    });
    let project = Project::new((api.environment)(&server.url));
    (server, project)
}

fn config(api: &Api, arguments: &str) -> String {
    let model = api.model;
    format!(
        "judge: {{model: '{model}', max_concurrency: 1, prices: {{'{model}': {{input: 1000, cached_input: 100, output: 5000}}}}}}\n\
         evaluators: [LLMJudge: {{rubric: Be kind., {arguments}}}]"
    )
}

#[test]
fn the_best_format_that_works_is_found_and_remembered() {
    use Format::{Schema, Text, Tool};
    for api in &apis::ALL {
        for best in [Schema, Tool, Text] {
            let (server, project) = serve(api, best, Ending::Whole);
            // The second judge is asked only when the first has its verdict.
            let second = "LLMJudge: {rubric: Be brief., requires: [LLMJudge_pass]}";
            let ran = project
                .eval(&config(api, "").replace("}]", &format!("}}, {second}]")), &answers(["a"]));
            let scores = ran.scores();
            assert!(
                scores.len() == 2
                    && scores.iter().all(|score| score["explanation"] == "Très bien."),
                "{scores:?}"
            );
            assert!(
                scores
                    .iter()
                    .all(|score| score["outcome"] == "pass"
                        && score["metadata"]["model"] == api.model)
            );

            let formats: Vec<_> =
                server.requests().iter().map(|request| (api.check)(request).unwrap()).collect();
            let tried = [Schema, Tool, Text].into_iter().filter(|format| *format <= best);
            assert_eq!(formats, tried.chain([best]).collect::<Vec<_>>(), "{}", api.model);
            assert!(
                ran.stderr.contains("1 judge call for 1 evaluation,")
                    && ran.stderr.contains("up to 1 more"),
                "{}",
                ran.stderr
            );
            assert!(ran.stderr.contains("200 tokens in, 40 out, cost 0.3280"), "{}", ran.stderr);
        }
    }
}

#[test]
fn a_refusal_or_a_cut_off_reply_is_an_error_although_it_holds_a_verdict() {
    for api in &apis::ALL {
        for (ending, want) in [(Ending::CutOff, "cut off"), (Ending::Refused, "withheld")] {
            let (server, project) = serve(api, Format::Schema, ending);
            let score = &project.eval(&config(api, ""), &answers(["a"])).scores()[0];
            assert!(score["reason"] == "judge_error" && score["value"].is_null(), "{score}");
            assert!(score["explanation"].as_str().unwrap().contains(want), "{score}");
            assert_eq!(server.requests().len(), 1);
        }
    }
}

#[test]
fn only_the_settings_that_are_configured_are_sent() {
    for api in &apis::ALL {
        let (server, project) = serve(api, Format::Schema, Ending::Whole);
        for settings in
            ["", "model_settings: {max_tokens: 77, temperature: 0.5, extra_headers: {x-team: qa}}"]
        {
            assert_eq!(
                project.eval(&config(api, settings), &answers(["a"])).scores()[0]["outcome"],
                "pass"
            );
        }
        let [plain, tuned] = &server.requests()[..] else {
            panic!("settings are part of the cache's key")
        };
        let [max_tokens, temperature] = api.settings;
        assert_eq!(plain.body.pointer(temperature), None);
        assert_eq!(plain.body.pointer(max_tokens).is_some(), api.model.starts_with("anthropic"));
        assert_eq!(
            api.settings.map(|at| tuned.body.pointer(at).and_then(Value::as_f64)),
            [Some(77.0), Some(0.5)]
        );
        assert_eq!(tuned.header("x-team"), "qa");
    }
}

#[test]
fn a_missing_key_is_named_and_stops_only_what_would_call() {
    for api in &apis::ALL {
        let (server, mut project) = serve(api, Format::Schema, Ending::Whole);
        let Some((variable, key)) = project.environment.iter_mut().find(|(_, value)| value == KEY)
        else {
            continue;
        };
        let variable = variable.replace("AD_TOKEN", "API_KEY").replace("GEMINI", "GOOGLE");
        key.clear();
        for ran in [
            project.eval(&config(api, ""), &answers(["a"])),
            project.run("validate --judges", &config(api, "")),
        ] {
            assert!(ran.status == 2 && ran.stderr.contains(&variable), "{}", ran.stderr);
        }
        let validated = project.run("validate", &config(api, ""));
        assert!(
            validated.status == 0 && validated.stdout.contains(&server.url),
            "{}",
            validated.stdout
        );
        assert_eq!(server.requests().len(), 0);
    }
}

#[test]
fn validate_obtains_one_verdict_from_each_model() {
    let (server, project) = serve(&apis::OPENAI, Format::Tool, Ending::Whole);
    let config = config(&apis::OPENAI, "").replace("}]", "}, LLMJudge: Be brief.]");
    let ran = project.run("validate --judges", &config);
    assert!(
        ran.status == 0 && ran.stdout.contains("gave a verdict as a tool call"),
        "{}",
        ran.stdout
    );
    assert_eq!(server.requests().len(), 2);

    let ran = project.run(
        "validate --judges",
        &config.replace("Be brief.", "{rubric: Be brief., model: 'openai:typo'}"),
    );
    assert!(
        ran.status == 2 && ran.stdout.contains("FAILED: openai:typo: HTTP 400"),
        "{}",
        ran.stdout
    );
}
