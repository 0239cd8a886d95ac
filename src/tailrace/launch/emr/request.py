"""Translate a plan into the parameters of EMR's API."""

from typing import Any

from tailrace.launch.plan import ClusterPlan, SpotGroup, StepPlan

COMMAND_RUNNER = "command-runner.jar"


def step_request(step: StepPlan) -> dict[str, Any]:
    program = (
        {"Jar": step.jar, "MainClass": step.main_class, "Args": list(step.args)}
        if step.jar
        else {"Jar": COMMAND_RUNNER, "Args": list(step.argv)}
    )
    properties = [{"Key": key, "Value": value} for key, value in step.properties]
    return {
        "Name": step.name,
        "ActionOnFailure": step.action_on_failure,
        "HadoopJarStep": _without_empty(**program, Properties=properties),
    }


def cluster_request(cluster: ClusterPlan) -> dict[str, Any]:
    """RunJobFlow's parameters, except for the steps."""
    idle = cluster.idle_timeout
    return _without_empty(
        Name=cluster.name,
        ReleaseLabel=cluster.release_label,
        Applications=[{"Name": name} for name in cluster.applications],
        LogUri=cluster.log_uri,
        ServiceRole=cluster.service_role,
        JobFlowRole=cluster.job_flow_role,
        Instances=_without_empty(
            KeepJobFlowAliveWhenNoSteps=cluster.keep_alive, Ec2KeyName=cluster.keypair, **_nodes(cluster)
        ),
        AutoTerminationPolicy=idle and {"IdleTimeout": int(idle.total_seconds())},
        BootstrapActions=[
            {"Name": action.name, "ScriptBootstrapAction": {"Path": action.path, "Args": list(action.args)}}
            for action in cluster.bootstrap_actions
        ],
        Configurations=[{"Classification": name, "Properties": dict(pairs)} for name, pairs in cluster.configurations],
        Tags=[{"Key": key, "Value": value} for key, value in cluster.tags],
    )


def _nodes(cluster: ClusterPlan) -> dict[str, Any]:
    on_demand = [("MASTER", cluster.master_instance_type, 1)]
    if cluster.num_instances > 1:
        on_demand.append(("CORE", cluster.core_instance_type, cluster.num_instances - 1))
    spot, zone, subnet = cluster.spot_group, cluster.availability_zone, cluster.subnet_id
    if spot and spot.price.endswith("%") and float(spot.price[:-1]) != 100:
        # Only a fleet takes a price as a percentage, and a cluster cannot mix fleets with groups.
        return {
            "InstanceFleets": [*(_fleet(*nodes) for nodes in on_demand), _spot_fleet(spot)],
            "Placement": zone and {"AvailabilityZones": [zone]},
            "Ec2SubnetIds": subnet and [subnet],
        }
    groups = [_group(*nodes, market="ON_DEMAND") for nodes in on_demand]
    if spot:
        bid = None if spot.price.endswith("%") else f"{float(spot.price):.3f}"  # no bid means the on-demand price
        groups.append(_group("TASK", spot.instance_type, spot.size, market="SPOT") | _without_empty(BidPrice=bid))
    return {"InstanceGroups": groups, "Placement": zone and {"AvailabilityZone": zone}, "Ec2SubnetId": subnet}


def _group(role: str, instance_type: str, size: int, market: str) -> dict[str, Any]:
    return {"InstanceRole": role, "InstanceType": instance_type, "InstanceCount": size, "Market": market}


def _fleet(role: str, instance_type: str, size: int) -> dict[str, Any]:
    types = [{"InstanceType": instance_type}]
    return {"InstanceFleetType": role, "TargetOnDemandCapacity": size, "InstanceTypeConfigs": types}


def _spot_fleet(spot: SpotGroup) -> dict[str, Any]:
    types = [{"InstanceType": spot.instance_type, "BidPriceAsPercentageOfOnDemandPrice": float(spot.price[:-1])}]
    return {"InstanceFleetType": "TASK", "TargetSpotCapacity": spot.size, "InstanceTypeConfigs": types}


def _without_empty(**parameters: Any) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None and value != []}
