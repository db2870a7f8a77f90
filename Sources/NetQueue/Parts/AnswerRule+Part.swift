extension AnswerRule: RequestPart {
    /// Adds the rule to a client, for the jobs that an embedded queue sends through it.
    public var parts: Parts {
        Parts.change { settings in
            try validate()
            var rule = self
            rule.name = "#\(settings.pipeline.route.answerRules.count + 1) of its client"
            settings.pipeline.route.answerRules.append(rule)
        }
    }
}
