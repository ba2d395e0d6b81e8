#!/usr/bin/env python3
"""Usage: ec2.py start LAUNCH_TEMPLATE | list | stop. The region and credentials are boto3's usual ones."""

import os
import sys

import boto3
from botocore.exceptions import ClientError

# The machine runs the worker, passes a spot notice on to it, and ends when it does.
USER_DATA = """#!/bin/sh
sh <<'END_OF_WORKER' &
{script}
END_OF_WORKER
worker=$! metadata=http://169.254.169.254/latest
while kill -0 $worker 2>/dev/null; do
  token=$(curl -sf -m 2 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' $metadata/api/token)
  if curl -sf -m 2 -H "X-aws-ec2-metadata-token: $token" $metadata/meta-data/spot/instance-action; then
    kill -USR1 $worker
    break
  fi
  sleep 2
done
wait $worker
poweroff
"""
NO_ROOM = ("InsufficientInstanceCapacity", "LimitExceeded", "MaxSpotInstanceCountExceeded")
# EC2's own "pending" lasts seconds, and is no queue. A stopped machine's disk still costs money.
STATES = dict.fromkeys(["pending", "running"], "running")
STATES |= dict.fromkeys(["shutting-down", "stopping", "stopped"], "stopping")

ec2 = boto3.client("ec2")


def machines(name):
    filters = [{"Name": "tag:Name", "Values": [name]}, {"Name": "instance-state-name", "Values": [*STATES]}]
    return (
        ec2.get_paginator("describe_instances").paginate(Filters=filters).search("Reservations[].Instances[]")
    )


def start(template):
    job = os.environ["SLOTWISE_JOB_ID"]
    try:
        ec2.run_instances(
            LaunchTemplate={"LaunchTemplateName": template},
            MinCount=1,
            MaxCount=1,
            ClientToken=job,
            UserData=USER_DATA.format(script=sys.stdin.read()),
            InstanceInitiatedShutdownBehavior="terminate",
            # The same request names the machine, so that there is never one that `list` cannot find.
            TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": job}]}],
        )
    except ClientError as error:
        print(error, file=sys.stderr)
        sys.exit(75 if error.response["Error"]["Code"].endswith(NO_ROOM) else 1)


def list_machines():
    for machine in machines(os.environ["SLOTWISE_JOB_PREFIX"] + "*"):
        name = next(tag["Value"] for tag in machine["Tags"] if tag["Key"] == "Name")
        print(name, STATES[machine["State"]["Name"]])


def stop():
    for machine in machines(os.environ["SLOTWISE_JOB_ID"]):
        ec2.terminate_instances(InstanceIds=[machine["InstanceId"]])


{"start": start, "list": list_machines, "stop": stop}[sys.argv[1]](*sys.argv[2:])
