import NetQueueCore

extension AnswerRule {
    /// Reads the tables under `[[delivery.answer]]` or `[[upstream.NAME.answer]]`.
    static func list(in setting: Setting) throws -> [AnswerRule] {
        guard case .array = setting.node.value else {
            throw setting.error("each rule needs a heading of its own with two brackets: [[\(setting.key)]]")
        }
        return try setting.list(of: AnswerRule.init).enumerated().map { index, rule in
            var rule = rule
            rule.name = "\(setting.key) #\(index + 1)"
            return rule
        }
    }

    private init(_ setting: Setting) throws {
        let table = try Table(setting)
        let statuses = try table["status"].map(Self.statuses)
        let json = try table["json"].map(Self.values)
        let body = try table["body"]?.text()
        let headers = try table["headers"].map(Self.headers)
        let means: Meaning.Kind? = try table["means"]?.choice()
        try table.refuseUnknownKeys()
        guard let means else {
            let meanings = Meaning.Kind.allCases.map(\.rawValue.quoted).joined(separator: ", ")
            throw table.error("means", "a rule must say what the answer means: one of \(meanings)")
        }
        self.init(status: statuses ?? [], json: json ?? [:], body: body, headers: headers ?? [:], means: Meaning(means))
        try validate()
    }

    private static func statuses(_ setting: Setting) throws -> [Int] {
        guard case .array(let items) = setting.node.value else { return [try setting.status()] }
        guard !items.isEmpty else { throw setting.error("the list is empty; leave it out to match every status") }
        return try setting.list { try $0.status() }
    }

    private static func values(_ setting: Setting) throws -> [String: JSON] {
        try members(of: setting, example: #"{ "/ok" = false }"#).reduce(into: [:]) { values, member in
            try member.converted { try JSON.validate(pointer: $0.node.key) }
            values[member.node.key] = try member.json()
        }
    }

    private static func headers(_ setting: Setting) throws -> Headers {
        Headers(
            try members(of: setting, example: #"{ Location = "/login" }"#).map { member in
                let header = Header(Header.Name(member.node.key), try member.text())
                try member.converted { _ in try header.validate() }
                return header
            })
    }

    private static func members(of setting: Setting, example: String) throws -> [Setting] {
        guard case .table(let members) = setting.node.value, !members.isEmpty else {
            throw setting.error("expected at least one condition in braces, as in \(example)")
        }
        return members.map(setting.member)
    }
}

extension Setting {
    fileprivate func json() throws -> JSON {
        switch node.value {
        case .string(let text): .string(text)
        case .integer(let number): JSON(number)
        case .real(let number) where number.isFinite: JSON(number)
        case .boolean(let flag): .bool(flag)
        case .array: .array(try list { try $0.json() })
        case .table(let members): .object(try members.reduce(into: [:]) { $0[$1.key] = try member($1).json() })
        case .real: throw error("JSON has no infinity and no NaN")
        case .moment: throw error("JSON has no dates; put it in quotes")
        }
    }
}
