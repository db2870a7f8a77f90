import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// What users, operators, networks and machines do to the queue.
extension Simulation {
    func takeRandomStep() {
        switch dice.roll(0..<100) {
        case 0..<35: submit()
        case 35..<38: submitAgain()
        case 38..<62: pass(.milliseconds(dice.pick([1, 200, 1500, 8000])))
        case 62..<70:
            servers.weather[dice.pick(Servers.hosts)] = dice.pick(
                Servers.Weather.allCases + Array(repeating: .flaky, count: 5))
        case 70..<85 where !model.requests.isEmpty:
            let name = dice.pick(["retry", "retry", "retry", "cancel", "hold", "release", "release", "remove"])
            let likely = model.requests.filter {
                name == "retry" ? $0.stored?.state == .failed : $0.isClaimed || $0.stored?.state == .held
            }
            command(name, on: dice.pick(likely.isEmpty || dice.chance(30) ? model.requests : likely))
        case 85..<87: launch { try await $0.flush() }
        case 87..<89: togglePause(dice.pick(Servers.hosts), group: dice.chance(40) ? dice.pick(Servers.groups) : nil)
        case 89..<92:
            let name = dice.pick(["ann", "bob"])
            if !servers.expired.insert(name).inserted { logIn(name) }
        case 92..<94: faultRate = dice.pick([0, 0, 10, 60])
        case 94..<96:
            clock.setWallClock(to: dice.pick([clock.now - 86400, clock.now + 86400, Date(timeIntervalSince1970: 0)]))
        case 96..<100 where backend != .transient:
            let (crashes, reboots) = (dice.chance(75), dice.chance(30))
            model.log("restart: crash \(crashes), reboot \(reboots)")
            if crashes { model.count("crashes") }
            if reboots { model.count("reboots") }
            stop(crashing: crashes, rebootingAfter: reboots ? .seconds(dice.pick([20, 4000])) : nil)
            start()
        default: break
        }
    }

    func submit() {
        var options = JobOptions()
        let known = model.requests.filter { $0.acknowledged != nil }
        let parent = dice.chance(15) && !known.isEmpty ? dice.pick(known.suffix(6)) : nil
        options.after = parent?.acknowledged
        if dice.chance(55) { (options.lane, options.isStrict) = (dice.pick(["x", "y", "z"]), dice.chance(15)) }
        if dice.chance(30) { options.key = "key-\(model.requests.count)" }
        if dice.chance(20) { options.replace = dice.pick(["p", "q"]) }
        if dice.chance(35) { options.group = dice.pick(Servers.groups) }
        if dice.chance(20) { options.credential = dice.pick(["ann", "bob"]) }
        if dice.chance(10) { options.delay = .seconds(dice.roll(1..<10)) }
        if dice.chance(5) { options.at = clock.now + Double(dice.roll(-5..<20)) }
        if dice.chance(15) { options.expire = .seconds(dice.roll(10..<40)) }
        if dice.chance(20) { options.priority = dice.roll(-2..<3) }
        if dice.chance(15) { options.maxAttempts = dice.roll(1..<3) }
        if dice.chance(10) { options.retryOn = [400] } else if dice.chance(10) { options.successOn = [500] }
        if dice.chance(10) { (options.label, options.userInfo) = ("label", "info") }
        (options.atMostOnce, options.publicOnly) = (dice.chance(15), dice.chance(10))
        let request = Model.Request(
            number: model.requests.count, host: dice.pick(Servers.hosts), options: options, parent: parent,
            at: model.now,
            reboots: model.reboots)
        model.requests.append(request)
        model.log("submit \(request.number) to \(request.host) \(options.settings) after \(parent?.number ?? -1)")
        send(request.number)
    }

    /// A caller whose reply was lost sends the same request with the same key.
    private func submitAgain() {
        let keyed = model.requests.filter {
            $0.options.key != nil && $0.stored?.state == .waiting && $0.commands.isEmpty
        }
        guard !keyed.isEmpty else { return }
        send(dice.pick(keyed).number)
        settle()
    }

    private func send(_ number: Int) {
        launch { [model] queue in
            let request = model.requests[number]
            let path = "/\(number)" + (request.parent == nil ? "" : "/{{after/number}}")
            let target = try JobTarget(parsing: "\(Servers.origin(of: request.host))\(path)")
            let id = try await queue.submit(
                NewJob(.post, target, body: RawBody(request.body), options: request.options)
            ).id
            model.check(request.place != nil, "\(number) was acknowledged before it was committed")
            model.check(request.acknowledged ?? id == id, "\(number) got a second id")
            request.acknowledged = id
        }
    }

    func command(_ name: String, on request: Model.Request) {
        guard let id = request.acknowledged else { return }
        model.log("\(name) \(request.number)")
        request.commands.insert(name)
        if name == "retry" { request.retries += 1 }
        if name == "hold", request.isClaimed { request.holds += 1 }
        let actions: [String: JobAction] = ["cancel": .cancel, "hold": .hold, "release": .release, "remove": .remove]
        launch { try await $0.perform(actions[name] ?? .retry(), on: id) }
    }

    func logIn(_ name: String) {
        servers.expired.remove(name)
        launch { await $0.identityChanged(name) }
    }

    /// A host's pause or resume replaces those of its groups.
    private func togglePause(_ host: String, group: String?) {
        let groups = group.map { [$0] } ?? [nil] + Servers.groups
        let destinations = groups.map { Destination(origin: Servers.origin(of: host), group: $0) }
        let pauses = !model.paused.contains(destinations[0])
        let rate = exchange(&faultRate, with: 0)
        model.paused.subtract(destinations)
        launch { _ = try await $0.set(paused: pauses, destinations[0]) }
        settle()
        faultRate = rate
        if pauses { model.paused.formUnion(destinations) }
    }
}
